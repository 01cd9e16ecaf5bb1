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

export interface PaymentRequiredError extends Readonly<
  Omit<Schemas["Refusal"], "code" | "message">
> {}

/** A 402. It serialises as runtab's own `error`, to be passed on to the app's client. */
export class PaymentRequiredError extends RuntabError {
  override name = "PaymentRequiredError";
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

  constructor(reason: StopReason, cause: string = reason) {
    super(0, reason, `runtab stopped this run: ${cause}`);
  }
}

/** The providers' own abort errors keep the name "Error", so their class is read too. */
export function outcomeOf(error: unknown): "cancelled" | "failed" {
  const isAbort = error instanceof Error && /Abort/.test(error.name + error.constructor.name);
  return isAbort ? "cancelled" : "failed";
}

const LOST_ANSWERS = [
  "UND_ERR_HEADERS_TIMEOUT",
  "UND_ERR_BODY_TIMEOUT",
  "UND_ERR_SOCKET",
  "ECONNRESET",
];

/** Whether the request went out and its answer timed out or broke, so that it may be billed. */
export function lostTheAnswer(error: unknown): boolean {
  let isLost = false;
  for (let each = error; each instanceof Error; each = each.cause) {
    const {
      code = "",
      status,
      statusCode,
    } = each as { code?: string; status?: number; statusCode?: number };
    if (code === "UND_ERR_CONNECT_TIMEOUT" || (status ?? statusCode ?? 0) >= 400) return false;
    isLost ||= LOST_ANSWERS.includes(code) || /Timeout/.test(each.name + each.constructor.name);
  }
  return isLost;
}
