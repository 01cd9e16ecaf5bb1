// These files are started by tests/clients/test_typescript.py, which provides the servers.
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { MemoryStore, Runtab } from "runtab-client";

export const TEXT = "Tides follow the pull of the moon.";
export const admin = new Runtab({ store: new MemoryStore(), logger: { warn() {} } });
export const newUser = () => `user/${crypto.randomUUID()}`;
export const used = (costMicros) => ({ model: "gpt-4o", costMicros });
export const runsOf = async (user) => (await admin.runs.list({ user })).runs;

export async function collect(stream) {
  const all = [];
  for await (const each of await stream) all.push(each);
  return all;
}

export async function until(condition) {
  while (!(await condition())) await sleep(20);
}

export async function endedRun(user) {
  await until(async () => (await runsOf(user)).some((run) => run.status !== "open"));
  const runs = await runsOf(user);
  if (runs.length !== 1) throw new Error(`${runs.length} runs`);
  return runs[0];
}

/** Records what goes to runtab. `fault` may answer instead, or return "lose" to drop the answer. */
export async function proxied(t, options = {}) {
  const proxy = { seen: [], warnings: [], fault: undefined, store: new MemoryStore() };
  const server = createServer(async (request, response) => {
    const { method, url, headers } = request;
    const body = await text(request);
    proxy.seen.push({ url, headers, body });
    const fault = proxy.fault?.(url, response);
    if (fault && fault !== "lose") return;
    const answer = await fetch(process.env.RUNTAB_URL + url, {
      method,
      headers,
      body: body || undefined,
    });
    const answered = await answer.text();
    if (fault) response.destroy();
    else response.writeHead(answer.status).end(answered);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  proxy.url = `http://127.0.0.1:${server.address().port}`;
  const logger = { warn: (message) => proxy.warnings.push(message) };
  const runtab = new Runtab({ url: proxy.url, store: proxy.store, logger, ...options });
  t.after(async () => {
    await runtab.close();
    server.close().closeAllConnections();
  });
  return { proxy, runtab };
}

export const down = (_, response) => response.writeHead(503, { "retry-after": "60" }).end();
