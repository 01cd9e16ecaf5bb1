import { RuntabError } from "./errors.js";
import { type Call, path, post } from "./http.js";
import type { Schemas } from "./types.js";

/** What the spool stores. `spareTurn` numbers a finish's usage if it has to go as a turn. */
export type Report =
  | { kind: "turn"; run: string; body: Schemas["ReportTurn"] }
  | { kind: "finish"; run: string; body: Schemas["FinishRun"]; spareTurn: number }
  | { kind: "records"; run?: undefined; body: Schemas["RecordUsage"] };

/** Resolves once the ledger has the usage: with the answer, unless the run had ended otherwise. */
export async function deliver(
  report: Report,
  key: string,
  send: (call: Call) => Promise<unknown>,
): Promise<unknown> {
  if (report.kind === "records") return send(post("/v1/usage", report.body, key));
  const run = path`/v1/runs/${report.run}`;
  if (report.kind === "turn") return send(post(`${run}/turns`, report.body, key));
  try {
    return await send(post(`${run}/finish`, report.body, key));
  } catch (error) {
    if (!(error instanceof RuntabError)) throw error;
    const { usage, outcome } = report.body;
    // The usage is refused for good, and the hold is still to be let go.
    if (usage && [413, 422].includes(error.status)) {
      await send(post(`${run}/finish`, { outcome }, `${key}-bare`));
    }
    if (error.code !== "idempotency_conflict") throw error;
    if (usage) await send(post(`${run}/turns`, { turn: report.spareTurn, usage }, `${key}-turn`));
    return undefined;
  }
}

/** A bad key, or a proxy's own error page, can be put right, so neither is final. */
export function isRefusedForGood(error: unknown): boolean {
  return (
    error instanceof RuntabError &&
    [400, 404, 409, 413, 422].includes(error.status) &&
    error.code !== "unexpected_answer"
  );
}
