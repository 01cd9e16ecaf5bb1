import { node } from "./platform.js";

type Awaitable<Value> = Value | Promise<Value>;

/** Where reports wait. Each server has folders of its own. Names are safe as file names. */
export interface Store {
  /** A reader must see all of the text or none. */
  put(folder: string, name: string, text: string): Awaitable<void>;
  get(folder: string, name: string): Awaitable<string | undefined>;
  /** The name may be gone already. */
  remove(folder: string, name: string): Awaitable<void>;
  list(folder: string): Awaitable<string[]>;
  /** Called for a report that has to stay, to make it outlast a power cut. */
  sync?(folder: string, name: string): Awaitable<void>;
}

/** What it holds is lost with the process. */
export class MemoryStore implements Store {
  readonly #folders = new Map<string, Map<string, string>>();

  put(folder: string, name: string, text: string): void {
    this.#folders.set(folder, (this.#folders.get(folder) ?? new Map()).set(name, text));
  }

  get(folder: string, name: string): string | undefined {
    return this.#folders.get(folder)?.get(name);
  }

  remove(folder: string, name: string): void {
    this.#folders.get(folder)?.delete(name);
  }

  list(folder: string): string[] {
    return [...(this.#folders.get(folder)?.keys() ?? [])];
  }
}

const SUFFIX = ".json";

/** A private file for each report. Small writes block, as the thread pool would cost more. */
export class DiskStore implements Store {
  readonly #fs;
  readonly #directory: string;

  constructor(directory = node.env?.RUNTAB_SPOOL_DIR) {
    const fs = node.getBuiltinModule?.("node:fs");
    if (!fs || !node.getBuiltinModule) {
      throw new TypeError("runtab has no disk here for its spool: pass a `store` of your own");
    }
    this.#fs = fs;
    this.#directory = node
      .getBuiltinModule("node:path")
      .resolve(directory || `${node.getBuiltinModule("node:os").homedir()}/.runtab/spool`);
    this.#makeFolder("");
  }

  put(folder: string, name: string, text: string): void {
    const file = this.#file(folder, name);
    if (!this.#fs.existsSync(`${this.#directory}/${folder}`)) this.#makeFolder(folder);
    this.#fs.writeFileSync(`${file}.part`, text, { mode: 0o600 });
    this.#fs.renameSync(`${file}.part`, file);
  }

  get(folder: string, name: string): string | undefined {
    return unlessMissing(() => this.#fs.readFileSync(this.#file(folder, name), "utf8"));
  }

  remove(folder: string, name: string): void {
    unlessMissing(() => this.#fs.unlinkSync(this.#file(folder, name)));
  }

  list(folder: string): string[] {
    const files = unlessMissing(() => this.#fs.readdirSync(`${this.#directory}/${folder}`)) ?? [];
    return files.filter((f) => f.endsWith(SUFFIX)).map((f) => f.slice(0, -SUFFIX.length));
  }

  async sync(folder: string, name: string): Promise<void> {
    for (const path of [this.#file(folder, name), `${this.#directory}/${folder}`]) {
      const handle = await this.#fs.promises.open(path).catch(ignoreMissing);
      await handle?.sync().finally(() => handle.close());
    }
  }

  #file(folder: string, name: string): string {
    return `${this.#directory}/${folder}/${name}${SUFFIX}`;
  }

  #makeFolder(folder: string): void {
    this.#fs.mkdirSync(`${this.#directory}/${folder}`, { recursive: true, mode: 0o700 });
  }
}

/** Another process that shares the directory may have delivered the report. */
function unlessMissing<Result>(work: () => Result): Result | undefined {
  try {
    return work();
  } catch (error) {
    return ignoreMissing(error);
  }
}

function ignoreMissing(error: unknown): undefined {
  if ((error as NodeJS.ErrnoException).code !== "ENOENT") throw error;
}
