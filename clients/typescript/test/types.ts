// Compiled, never run.
import { openai } from "@ai-sdk/openai";
import Anthropic from "@anthropic-ai/sdk";
import { wrapLanguageModel } from "ai";
import OpenAI from "openai";
import { type PaymentRequiredError, Runtab } from "../src/index.js";
import { metered } from "../src/ai.js";

const runtab = new Runtab();
runtab.wrap(new OpenAI(), "u") satisfies OpenAI;
runtab.wrap(new Anthropic(), "u") satisfies Anthropic;
wrapLanguageModel({ model: openai("gpt-4o"), middleware: metered(runtab, "u") });
(await runtab.users.balance("u")).creditsMicros satisfies number;
export const limitOf = (error: PaymentRequiredError): number | undefined => error.limit;
// @ts-expect-error: a misspelt field
await runtab.users.put("u", { plann: "pro" });
await runtab.spend({ groupBy: ["model"] });
