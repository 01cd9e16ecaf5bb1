import { outcomeOf } from "./errors.js";
import { Http } from "./http.js";
import { cutOff, type Payer, requirePayer, type WrapOptions } from "./metering/call.js";
import { type ProviderClient, wrap } from "./metering/wrap.js";
import { node } from "./platform.js";
import { type Fallback, streamPrompt } from "./relay.js";
import { Resources } from "./resources.js";
import type { Run } from "./run.js";
import { Runs } from "./runs.js";
import { Spool } from "./spool.js";
import { DiskStore, type Store } from "./stores.js";
import type { Logger, RunOptions, StreamEvent, StreamOptions } from "./types.js";

export interface RuntabOptions {
  /** By default `RUNTAB_URL`, or else http://127.0.0.1:8402. */
  url?: string;
  /** By default `RUNTAB_API_KEY`. */
  key?: string;
  /** For a request with all its retries. 5,000 by default. */
  timeoutMs?: number;
  /** Lets runs go ahead while runtab is unavailable. Their usage is recorded later. */
  failOpen?: boolean;
  /** Where reports wait. By default a `DiskStore`. */
  store?: Store;
  /** With this many reports waiting, new runs are refused. 100,000 by default. */
  maxWaiting?: number;
  /** By default the console. */
  logger?: Logger;
}

export class Runtab extends Resources {
  /** @internal */
  readonly admissions: Runs;

  constructor(options: RuntabOptions = {}) {
    const { timeoutMs = 5000, maxWaiting = 100_000, failOpen = false, logger = console } = options;
    for (const [name, value] of Object.entries({ timeoutMs, maxWaiting })) {
      if (!(value >= 1 && value < 2 ** 30)) throw new TypeError(`${name} must be from 1 to 2^30`);
    }
    const http = new Http(checkedUrl(options.url), checkedKey(options.key), timeoutMs);
    super(http);
    const spool = new Spool(http, options.store ?? new DiskStore(), maxWaiting, logger);
    this.admissions = new Runs(http, spool, logger, failOpen);
  }

  /** A copy of an OpenAI or Anthropic client whose calls are admitted and metered for the user. */
  wrap<Client extends ProviderClient>(client: Client, user: Payer, options: WrapOptions = {}) {
    requirePayer(user);
    return wrap(this.admissions, client, user, options);
  }

  /** Admits a run, does the work inside it, and finishes it however the work ends. */
  async run<Result>(
    user: string,
    work: (run: Run) => Result | PromiseLike<Result>,
    options: RunOptions = {},
  ): Promise<Result> {
    const run = await this.admissions.start(user, options);
    try {
      // Awaited inside, as a provider's lazy promise may do its work only then.
      const result = await this.admissions.inside(run, async () => await work(run));
      await run.finish();
      return result;
    } catch (error) {
      await run.finish(undefined, outcomeOf(error));
      throw error;
    }
  }

  /** Serves a prompt on the user's machine, or else by `fallback`. It sends runtab the prompt. */
  stream(
    user: string,
    prompt: string,
    fallback: Fallback,
    options: StreamOptions = {},
  ): AsyncGenerator<StreamEvent, void> {
    return streamPrompt(this.admissions, user, prompt, fallback, options);
  }

  /** Tries to deliver what waits in the spool, and gives the number of reports left. */
  flush(): Promise<number> {
    return this.admissions.spool.flush();
  }

  /** Reports the calls under way as cut off, flushes, and stops the background sender. */
  async close(): Promise<number> {
    await cutOff(this.admissions.openCalls);
    return this.admissions.spool.close();
  }
}

function checkedUrl(given = node.env?.RUNTAB_URL || "http://127.0.0.1:8402"): string {
  const url = URL.canParse(given) ? new URL(given) : undefined;
  if (!url || !/^https?:$/.test(url.protocol) || url.href !== url.origin + url.pathname) {
    throw new TypeError("runtab's url must be http(s)://HOST[/PATH], with no login or query");
  }
  return url.href.replace(/\/+$/, "");
}

function checkedKey(given = node.env?.RUNTAB_API_KEY): string {
  const key = given?.trim();
  if (!key) throw new TypeError("runtab needs a key: pass `key`, or set RUNTAB_API_KEY");
  if (!/^[ -~]+$/.test(key)) throw new TypeError("runtab's key must be printable ASCII");
  return key;
}
