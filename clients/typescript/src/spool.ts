import { RuntabError } from "./errors.js";
import { type Call, type Http, jittered, parseJson } from "./http.js";
import { deliver, isRefusedForGood, type Report } from "./reports.js";
import type { Store } from "./stores.js";
import type { Logger } from "./types.js";

const FIRST_PAUSE_MS = 500;
const LONGEST_PAUSE_MS = 30_000;

export interface Receipt<Answer> {
  answer?: Answer;
  isWaiting?: boolean;
  /** Why runtab refused the report for good. */
  refusal?: string;
}

/**
 * Stores each report before it is sent, and removes it once the ledger has it. Processes that
 * share a store take no locks: a report that two of them send counts once.
 */
export class Spool {
  readonly #folder: string;
  /** Reports that `submit` is still sending. */
  readonly #sending = new Map<string, Promise<unknown>>();
  /** Reports that the store failed to take. */
  readonly #unstored = new Map<string, string>();
  #sweeping: Promise<unknown> = Promise.resolve();
  #counted: Promise<unknown>;
  #timer?: ReturnType<typeof setTimeout>;
  #backlog = 0;
  #lastStamp = 0;
  #pauseMs = FIRST_PAUSE_MS;
  #isRetrying = false;
  #isClosed = false;
  /** While set, reports are stored without waiting for another time-out. */
  isServerDown = false;

  constructor(
    readonly http: Http,
    private readonly store: Store,
    private readonly capacity: number,
    private readonly logger: Logger,
  ) {
    this.#folder = encodeURIComponent(http.url);
    this.#counted = this.#logged(() => this.#waiting());
    this.#sweepIn(0);
  }

  async requireRoom(): Promise<void> {
    await this.#counted;
    if (this.#backlog >= this.capacity && (await this.#waiting()).length >= this.capacity) {
      const message = `${this.#backlog} usage reports are waiting for runtab, so no run may start`;
      throw new RuntabError(0, "spool_full", message);
    }
  }

  /** `inOrder` leaves the report to the background sender, behind those that already wait. */
  submit<Answer>(report: Report, inOrder = false): Promise<Receipt<Answer>> {
    this.#lastStamp = Math.max(Date.now() * 1000, this.#lastStamp + 1);
    const name = `${this.#lastStamp}-${crypto.randomUUID()}`;
    const receipt = this.#submit(name, JSON.stringify(report), inOrder).finally(() =>
      this.#sending.delete(name),
    );
    this.#sending.set(name, receipt);
    return receipt as Promise<Receipt<Answer>>;
  }

  /** Tries everything that waits, and gives the number of reports left. */
  async flush(): Promise<number> {
    await Promise.all(this.#sending.values());
    await this.#sweep((call) => this.http.send(call));
    return (await this.#waiting()).length;
  }

  close(): Promise<number> {
    this.#isClosed = true;
    clearTimeout(this.#timer);
    return this.flush();
  }

  async #submit(name: string, text: string, inOrder: boolean): Promise<Receipt<unknown>> {
    try {
      await this.store.put(this.#folder, name, text);
    } catch (error) {
      this.#unstored.set(name, text);
      this.logger.warn("runtab: the spool cannot be written, so a report is in memory only", error);
    }
    if (!inOrder && !this.isServerDown) {
      try {
        return await this.#settle(name, text, (call) => this.http.send(call));
      } catch (error) {
        this.isServerDown = true;
        this.logger.warn("runtab: usage was not delivered, and waits in the spool", error);
      }
    }
    this.#backlog++;
    await this.#logged(() => this.store.sync?.(this.#folder, name));
    if (!this.#isRetrying) this.#sweepIn(FIRST_PAUSE_MS);
    this.#isRetrying = true;
    return { isWaiting: true };
  }

  /** Delivers a report or sets it aside. Throws if it has to stay. */
  async #settle(name: string, text: string, send: (call: Call) => Promise<unknown>) {
    const report = parseJson(text) as Report | undefined;
    const receipt: Receipt<unknown> = {};
    try {
      if (report?.kind) receipt.answer = await deliver(report, name, send);
      else await this.#setAside(name, text, "it cannot be read");
    } catch (error) {
      if (!isRefusedForGood(error)) throw error;
      await this.#setAside(name, text, error);
      receipt.refusal = (error as RuntabError).message;
    }
    this.isServerDown = false;
    this.#unstored.delete(name);
    await this.#logged(() => this.store.remove(this.#folder, name));
    return receipt;
  }

  async #setAside(name: string, text: string, cause: unknown): Promise<void> {
    const folder = `${this.#folder}+refused`;
    await this.store.put(folder, name, text);
    await this.store.sync?.(folder, name);
    this.logger.warn(`runtab: a usage report was refused, and is kept as ${folder}/${name}`, cause);
  }

  #sweep(send: (call: Call) => Promise<unknown>): Promise<unknown> {
    const sweep = async () => {
      const stuckRuns = new Set<string | undefined>();
      for (const name of await this.#waiting()) {
        const text = this.#unstored.get(name) ?? (await this.store.get(this.#folder, name));
        if (text == null) continue;
        const run = (parseJson(text) as Report | undefined)?.run;
        if (run && stuckRuns.has(run)) continue;
        try {
          await this.#settle(name, text, send);
        } catch (error) {
          // A 500 may be this report's own, and must not hold up every other run.
          if (!(error instanceof RuntabError && error.status === 500)) break;
          stuckRuns.add(run);
        }
      }
      await this.#waiting();
    };
    return (this.#sweeping = this.#sweeping.then(() => this.#logged(sweep)));
  }

  #sweepIn(delayMs: number): void {
    clearTimeout(this.#timer);
    if (this.#isClosed) return;
    this.#timer = setTimeout(async () => {
      await this.#sweep((call) => this.http.attempt(call));
      this.#isRetrying = this.#backlog > 0;
      if (!this.#isRetrying) this.isServerDown = false;
      this.#pauseMs = this.#isRetrying
        ? Math.min(this.#pauseMs * 2, LONGEST_PAUSE_MS)
        : FIRST_PAUSE_MS;
      this.#sweepIn(jittered(this.#isRetrying ? this.#pauseMs : LONGEST_PAUSE_MS));
    }, delayMs);
    this.#timer.unref?.();
  }

  /** Oldest first. */
  async #waiting(): Promise<string[]> {
    const names = [...(await this.store.list(this.#folder)), ...this.#unstored.keys()];
    const waiting = names.filter((name) => !this.#sending.has(name)).sort();
    this.#backlog = waiting.length;
    return waiting;
  }

  async #logged(work: () => unknown): Promise<void> {
    try {
      await work();
    } catch (error) {
      this.logger.warn("runtab: the spool's store failed", error);
    }
  }
}
