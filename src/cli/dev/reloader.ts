import { statSync } from "node:fs";
import { dirname, relative, resolve, sep } from "node:path";
import { type FSWatcher, watch } from "chokidar";
import colors from "picocolors";
import { Rerun } from "../../actors/flow/rerun.js";
import { messageOf } from "../../core/errors.js";
import type { Bus } from "../../transport/bus.js";
import { printable } from "../render/output.js";
import { AppProcess } from "./app-process.js";
import { requireSameSteps } from "./changed-steps.js";
import type { DevFlags } from "./flags.js";

/** An editor saves in several steps, and a formatter may follow it. */
const settleMs = 100;

/** Replaces the application's process whenever one of its files is saved. */
export class Reloader {
  readonly #module: string;
  readonly #flags: DevFlags;
  readonly #bus: Bus;
  readonly #server: string;
  readonly #files: FSWatcher;
  readonly #reloading = new Rerun(() => this.#reload().then(() => Infinity));
  /** After a failure, the cure may be in a file that no process has read yet. */
  #folder: FSWatcher | undefined;
  #serving: AppProcess | undefined;
  #coming: AppProcess | undefined;
  #settling: NodeJS.Timeout | undefined;
  #stopped = false;

  constructor(module: string, flags: DevFlags, { bus, server }: { bus: Bus; server: string }, first: AppProcess) {
    this.#module = module;
    this.#flags = flags;
    this.#bus = bus;
    this.#server = server;
    this.#files = this.#listen(watch([...first.files], { ignoreInitial: true }));
    this.#adopt(first);
  }

  /** Resolves once no save can go unnoticed. */
  async ready({ files, startedAt }: AppProcess): Promise<void> {
    await new Promise<void>((resolve) => this.#files.once("ready", resolve));
    // The broker's start lies between the first load and the watch.
    if (files.some((file) => (statSync(file, { throwIfNoEntry: false })?.mtimeMs ?? 0) > startedAt)) this.#saved();
  }

  async stop(): Promise<void> {
    this.#stopped = true;
    clearTimeout(this.#settling);
    this.#reloading.stop();
    await Promise.all([this.#files.close(), this.#folder?.close(), this.#coming?.stop(), this.#retire()]);
  }

  #listen(watcher: FSWatcher): FSWatcher {
    watcher.on("error", (error) => console.error(`A save may go unnoticed: ${messageOf(error)}`));
    return watcher.on("all", (event) => event.endsWith("Dir") || this.#saved());
  }

  #saved(): void {
    clearTimeout(this.#settling);
    this.#settling = setTimeout(() => {
      // A module that never finishes loading must not keep its cure waiting.
      void this.#coming?.stop();
      void this.#reloading.now();
    }, settleMs);
  }

  /** The earlier code goes on serving until the new code has loaded. */
  async #reload(): Promise<void> {
    const next = new AppProcess(this.#module, this.#flags);
    this.#coming = next;
    const overlaps = this.#serving !== undefined;
    try {
      const labels = await next.loaded().finally(() => this.#watch(next));
      await requireSameSteps(this.#bus, labels, this.#module, this.#flags);
      await this.#retire();
      await next.serve(this.#server);
      this.#adopt(next);
      void this.#folder?.close();
      this.#folder = undefined;
      console.log(`Reloaded ${this.#module}`);
    } catch (error) {
      const superseded = next.stopping;
      await next.stop();
      if (superseded || this.#stopped) return;
      // The module takes something, such as a port, that its earlier process still has.
      if (overlaps && /EADDRINUSE|SQLITE_BUSY|database is locked/.test(messageOf(error))) {
        await this.#retire();
        return await this.#reload();
      }
      await this.#tell(error);
    } finally {
      this.#coming = undefined;
    }
  }

  #watch({ files }: AppProcess): void {
    if (!this.#stopped) this.#files.add([...files]);
  }

  #adopt(app: AppProcess): void {
    this.#serving = app;
    this.#watch(app);
    void app.ended.then((why) => {
      if (this.#serving !== app) return;
      this.#serving = undefined;
      // Ctrl-C reaches it too, a moment before this process stops.
      setTimeout(() => this.#stopped || this.#tell(why), settleMs);
    });
  }

  async #retire(): Promise<void> {
    const app = this.#serving;
    this.#serving = undefined;
    await app?.stop();
  }

  async #tell(error: unknown): Promise<void> {
    if (!this.#folder) {
      const root = dirname(resolve(this.#module));
      const folder = watch(root, {
        ignoreInitial: true,
        depth: 4,
        ignored: (path, stats) =>
          relative(root, path)
            .split(sep)
            .some((name) => name === "node_modules" || name.startsWith(".")) ||
          (!!stats?.isFile() && !/\.([cm]?[jt]s|json)$/.test(path)),
      });
      this.#folder = this.#listen(folder);
      await new Promise<void>((resolve) => folder.once("ready", resolve));
    }
    const meanwhile = this.#serving ? "The earlier code is still served" : "Nothing is served until the next save";
    const problem = messageOf(error).replace(/\s*\n\s*/g, " ");
    console.error(`${colors.red(printable(problem))}. ${meanwhile}.`);
  }
}
