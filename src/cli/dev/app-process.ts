import { type ChildProcess, fork } from "node:child_process";
import { fileURLToPath } from "node:url";
import { type ErrorCode, SkaldError } from "../../core/errors.js";
import type { DevFlags } from "./flags.js";

/** What an application's process tells `skald dev`. `files` are those of the user's that it has read so far. */
export type Report = { readonly files: readonly string[] } & (
  | { readonly type: "loaded"; readonly labels: readonly string[] }
  | { readonly type: "serving" }
  | { readonly type: "failed"; readonly code: ErrorCode; readonly message: string }
);

/** The one order that it takes. It stops when it is disconnected, so that it cannot outlive `skald dev`. */
export interface Order {
  readonly server: string;
}

const main = fileURLToPath(new URL("app-main.js", import.meta.url));
/** A handler that hangs is often the very thing that the save has mended. */
const stopWithinMs = 3000;

/** An application in a process of its own. Only that can be loaded afresh, with none of its timers or handles left. */
export class AppProcess {
  files: readonly string[] = [];
  readonly startedAt = Date.now();
  stopping = false;
  /** Resolves with why it has ended. */
  readonly ended: Promise<SkaldError>;
  readonly #child: ChildProcess;

  constructor(module: string, flags: DevFlags) {
    this.#child = fork(main, [module, JSON.stringify(flags)]);
    let failure: SkaldError | undefined;
    this.#child.on("message", (report: Report) => {
      this.files = report.files ?? this.files;
      if (report.type === "failed") failure ??= new SkaldError(report.code, report.message);
    });
    this.ended = new Promise((resolve) => {
      this.#child.on("error", ({ message }) => resolve(new SkaldError("unavailable", message)));
      this.#child.on("exit", (code, signal) =>
        resolve(failure ?? new SkaldError("invalid", `${module} has ended with ${signal ?? `exit code ${code}`}`)),
      );
    });
  }

  /** Returns the labels of its sagas. */
  async loaded(): Promise<readonly string[]> {
    return (await this.#reported("loaded")).labels;
  }

  async serve(server: string): Promise<void> {
    this.#child.send({ server } satisfies Order, () => {});
    await this.#reported("serving");
  }

  async stop(): Promise<void> {
    this.stopping = true;
    if (this.#child.connected) this.#child.disconnect();
    const timer = setTimeout(() => this.#child.kill("SIGKILL"), stopWithinMs);
    await this.ended;
    clearTimeout(timer);
  }

  #reported<Type extends Report["type"]>(type: Type): Promise<Report & { type: Type }> {
    return new Promise((resolve, reject) => {
      this.#child.on("message", (report: Report & { type: Type }) => report.type === type && resolve(report));
      void this.ended.then(reject);
    });
  }
}
