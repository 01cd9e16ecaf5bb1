// Prints the mean milliseconds of a run through the client, and of its two requests by bare fetch.
import { Runtab } from "../clients/typescript/dist/index.js";

const WARM_UP = 300;
const RUNS = 2000;
const usage = {
  model: "claude-sonnet-4-5",
  provider: "anthropic",
  inputTokens: 900,
  outputTokens: 90,
};
const runtab = new Runtab();
const { RUNTAB_URL, RUNTAB_API_KEY } = process.env;

async function post(path, body) {
  const response = await fetch(RUNTAB_URL + path, {
    method: "POST",
    headers: {
      authorization: `Bearer ${RUNTAB_API_KEY}`,
      "content-type": "application/json",
      "idempotency-key": crypto.randomUUID(),
    },
    body: JSON.stringify(body),
  });
  return (await response.json()).run;
}

const ways = {
  client: (user) => runtab.run(user, (run) => run.finish(usage)),
  bare: async (user) => post(`/v1/runs/${(await post("/v1/runs", { user })).id}/finish`, { usage }),
};
const means = { client: 0, bare: 0 };
for (let number = -WARM_UP; number < RUNS; number++) {
  for (const name of number % 2 ? ["client", "bare"] : ["bare", "client"]) {
    const start = performance.now();
    const run = await ways[name](`${name}-${number % 100}`);
    if (number >= 0) means[name] += (performance.now() - start) / RUNS;
    if (run?.status !== "completed") throw new Error(`a ${name} run did not complete`);
  }
}
console.log(JSON.stringify(means));
