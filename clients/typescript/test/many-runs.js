// Makes runs FROM..TO, each with a turn and a finish, and logs each usage as it is reported.
import { appendFileSync } from "node:fs";
import { Runtab } from "runtab-client";

const [log, from, to] = process.argv.slice(2);
const runtab = new Runtab({ failOpen: true, timeoutMs: 1000, logger: { warn() {} } });
let next = Number(from);

function report(send, id) {
  const sending = send({ model: id, costMicros: 1 });
  appendFileSync(log, `${id}\n`);
  return sending;
}

async function work() {
  while (next < Number(to)) {
    const number = next++;
    await runtab.run(`user-${number % 50}`, async (run) => {
      await report((usage) => run.turn(usage), `turn-${number}`);
      await report((usage) => run.finish(usage), `finish-${number}`);
    });
  }
}

await Promise.all(Array.from({ length: 8 }, work));
while (await runtab.flush());
