import type { Schemas, StopReason } from "./types.js";

export class RuntabError extends Error {
  override name = "RuntabError";

  constructor(
    /** 0 when there was no HTTP answer. */
    readonly status: number,
    readonly code: string,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** runtab did not answer in time, or could not serve. */
export class UnavailableError extends RuntabError {
  override name = "UnavailableError";
}

export interface LimitError extends Readonly<Omit<Schemas["Refusal"], "code" | "message">> {}

/** A 402. It serialises as runtab's own `error`, to be passed on to the app's client. */
export class LimitError extends RuntabError {
  override name = "LimitError";
  readonly #refusal: Schemas["Refusal"];

  constructor(refusal: Schemas["Refusal"]) {
    super(402, refusal.code, refusal.message);
    this.#refusal = refusal;
    Object.assign(this, refusal);
  }

  toJSON(): Schemas["Refusal"] {
    return this.#refusal;
  }
}

/** A wrapped client was called in a run that had been told to stop. */
export class RunStoppedError extends RuntabError {
  override name = "RunStoppedError";

  constructor(reason: StopReason) {
    super(0, reason, `runtab stopped this run: ${reason}`);
  }
}

/** The providers' own abort errors keep the name "Error", so their class is read too. */
export function outcomeOf(error: unknown): "cancelled" | "failed" {
  const isAbort = error instanceof Error && /Abort/.test(error.name + error.constructor.name);
  return isAbort ? "cancelled" : "failed";
}
