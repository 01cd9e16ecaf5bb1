import type { Usage } from "../types.js";
import { charactersIn, estimate, tokensIn } from "./estimate.js";

export type Api = "openai-chat" | "openai-responses" | "anthropic-messages";

/** A provider's JSON, of which any field may be missing. */
export type Json = Record<string, any>;

const NAMES_IN_USAGE = new Set(["type", "model", "service_tier", "speed"]);
const FINAL_RESPONSES = new Set(["response.completed", "response.incomplete", "response.failed"]);

/** Keeps the parts of a response that runtab may see, and of the rest only the length. */
export class Tally {
  outputCharacters = 0;
  hasFailed = false;
  /** Whether the provider's last word on the counts has come. */
  isFinal = false;
  /** Counts from elsewhere, for a response that is in no known API's form. */
  counts?: Usage;
  readonly #raw: Json = {};

  constructor(
    private readonly api: Api | undefined,
    private readonly model: string,
    private readonly request: unknown,
  ) {}

  get hasOutput(): boolean {
    return this.outputCharacters > 0 || Boolean(this.#raw.usage ?? this.counts);
  }

  seeResponse(response: Json): void {
    this.outputCharacters += charactersIn(response.choices ?? response.output ?? response.content);
    this.isFinal = this.#keep(response);
  }

  seeEvent(event: Json): void {
    this.hasFailed ||= Boolean(event.error) || ["error", "response.failed"].includes(event.type);
    if (this.api === "openai-chat") {
      for (const choice of listOf(event.choices)) {
        this.outputCharacters += charactersIn(choice.text ?? { ...choice.delta, role: null });
      }
      this.isFinal = this.#keep(event) || this.isFinal;
    } else if (this.api === "openai-responses") {
      if (event.type !== "response.audio.delta") this.outputCharacters += charactersIn(event.delta);
      if (event.response) this.isFinal = this.#keep(event.response) && isLastEvent(event);
    } else if (event.type === "message_delta") {
      this.isFinal = this.#keep({ usage: event.usage });
    } else if (event.message) {
      this.#keep(event.message);
    } else {
      this.outputCharacters += charactersIn({ ...event.delta, type: null });
    }
  }

  usage(): Usage {
    const raw = this.#raw;
    const model: string = raw.model ?? this.model;
    if (this.isFinal) return { api: this.api, model, raw };
    if (this.counts) return { model, ...this.counts };
    if (this.api === "anthropic-messages" && raw.usage) {
      const output_tokens = Math.max(raw.usage.output_tokens ?? 0, tokensIn(this.outputCharacters));
      const usage = { ...raw.usage, output_tokens };
      return { api: this.api, model, raw: { ...raw, usage }, estimated: true };
    }
    const guess = estimate(model, charactersIn(this.request), this.outputCharacters);
    return { ...guess, responseId: raw.id, serviceTier: raw.service_tier };
  }

  /** The allow-list. Says whether there were token counts. */
  #keep(response: Json): boolean {
    const raw = this.#raw;
    for (const name of ["id", "model", "service_tier"]) {
      if (response[name] && typeof response[name] === "string") raw[name] = response[name];
    }
    if (response.tool_usage) raw.tool_usage = countsIn(response.tool_usage);
    if (Array.isArray(response.output)) {
      raw.output = listOf(response.output)
        .filter((item) => item.type === "web_search_call")
        .map(({ type, action }) => ({ type, action: { type: action?.type } }));
    }
    const usage = countsIn(response.usage ?? {});
    const counts = ["input_tokens", "output_tokens", "prompt_tokens", "completion_tokens"];
    if (!counts.some((name) => name in usage)) return false;
    raw.usage = { ...raw.usage, ...usage };
    return true;
  }
}

export function isLastEvent(event: Json): boolean {
  return event.type === "message_stop" || FINAL_RESPONSES.has(event.type);
}

function listOf(value: unknown): Json[] {
  return Array.isArray(value) ? value.filter(Boolean) : [];
}

/** Numbers at any depth, and the few names that say what they count. */
function countsIn(value: Json): Json {
  if (Array.isArray(value)) return value.filter((each) => each instanceof Object).map(countsIn);
  const kept: Json = {};
  for (const [name, each] of Object.entries(value)) {
    if (each && typeof each === "object") kept[name] = countsIn(each);
    else if (typeof each === "number" || (each && NAMES_IN_USAGE.has(name))) kept[name] = each;
  }
  return kept;
}
