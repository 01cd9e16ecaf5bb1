import type { LanguageModelMiddleware } from "ai";
import type { Runtab } from "./client.js";
import { ModelCall, type Payer, requirePayer, type WrapOptions } from "./metering/call.js";
import { charactersIn } from "./metering/estimate.js";
import { readAhead } from "./metering/read-ahead.js";
import type { Api, Json } from "./metering/tally.js";
import { chunksOf } from "./sse.js";
import type { Usage } from "./types.js";

type Invocation = Parameters<NonNullable<LanguageModelMiddleware["wrapStream"]>>[0];
type Counts = Awaited<ReturnType<Invocation["doGenerate"]>>["usage"];

// By the end of the AI SDK's name for the provider, such as "openai.chat".
const APIS = new Map<string | undefined, Api>([
  ["chat", "openai-chat"],
  ["responses", "openai-responses"],
  ["messages", "anthropic-messages"],
]);

/** Middleware for the AI SDK's `wrapLanguageModel`. Each step is one call of the model. */
export function metered(
  runtab: Runtab,
  user: Payer,
  options: WrapOptions = {},
): LanguageModelMiddleware {
  requirePayer(user);

  async function start({ model, params }: Invocation) {
    const names = model.provider.split(".");
    const api = APIS.get(names.at(-1));
    const call = await ModelCall.start(runtab.admissions, user, options, {
      api,
      provider: names[0] ?? model.provider,
      model: model.modelId,
      body: [params.prompt, params.tools],
      signal: params.abortSignal,
    });
    return { call, tally: call.tally, hasRaw: api !== undefined };
  }

  return {
    specificationVersion: "v4",

    async wrapGenerate(invocation) {
      const { call, tally, hasRaw } = await start(invocation);
      const result = await call.send(invocation.doGenerate);
      if (hasRaw && result.response?.body) tally.seeResponse(result.response.body as Json);
      tally.outputCharacters ||= charactersIn(result.content);
      tally.counts = usageOf(result.usage);
      await call.end("completed");
      return result;
    },

    async wrapStream(invocation) {
      const { model, params } = invocation;
      const { call, tally, hasRaw } = await start(invocation);
      const includeRawChunks = hasRaw || params.includeRawChunks;
      const result = await call.send(() => model.doStream({ ...params, includeRawChunks }));
      const reader = result.stream.getReader();

      async function* parts() {
        let seesRaw = false;
        for await (const part of chunksOf(reader)) {
          if (part.type === "raw" && hasRaw) {
            seesRaw = true;
            tally.seeEvent((part.rawValue ?? {}) as Json);
          } else if ("delta" in part && !seesRaw) {
            tally.outputCharacters += charactersIn(part.delta);
          } else if (part.type === "error") {
            tally.hasFailed = true;
          } else if (part.type === "finish") {
            tally.counts = usageOf(part.usage);
            await call.end("completed");
          }
          if (part.type !== "raw" || params.includeRawChunks) yield part;
        }
      }
      return { ...result, stream: readAhead(call, parts(), (reason) => reader.cancel(reason)) };
    },
  };
}

function usageOf({ inputTokens: input, outputTokens: output }: Counts): Usage | undefined {
  if (!input.total && !output.total) return undefined;
  const { cacheRead = 0, cacheWrite = 0, total = 0 } = input;
  return {
    inputTokens: input.noCache ?? Math.max(total - cacheRead - cacheWrite, 0),
    outputTokens: output.total,
    cacheReadTokens: cacheRead,
    cacheWriteTokens: cacheWrite,
  };
}
