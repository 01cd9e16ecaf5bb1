import type { components, operations } from "./schema.js";

/** Every shape in the OpenAPI document, such as `Schemas["Balance"]`. */
export type Schemas = components["schemas"];
export type Query<Name extends keyof operations> = NonNullable<
  operations[Name]["parameters"]["query"]
>;

export type Usage = Schemas["RunUsage"];
export type Outcome = NonNullable<Schemas["FinishRun"]["outcome"]>;
export type Tier = Schemas["RunAnswer"]["tier"];
export type RunOptions = Omit<Schemas["StartRun"], "user">;
export type StreamOptions = Omit<Schemas["RelayRun"], "user" | "prompt" | "runtimes">;
export type StopReason = NonNullable<Schemas["TurnAnswer"]["reason"]> | "usage_refused";

/** `spentMicros` is missing while the turn waits in the spool. `message` explains a refusal. */
export type Verdict = {
  continue: boolean;
  reason?: StopReason;
  message?: string;
  spentMicros?: number;
};

export type StreamEvent =
  | { type: "status"; message: string; tier: Tier; runId?: string; model?: string }
  | { type: "text"; text: string }
  /** `pending` takes the place of `usage` while the report waits in the spool. */
  | { type: "usage"; usage?: Schemas["UsageAnswer"]; pending?: true }
  | { type: "error"; code: string; message: string };

export interface Logger {
  warn(message: string, cause?: unknown): void;
}
