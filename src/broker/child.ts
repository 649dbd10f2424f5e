import { type ChildProcess, type SpawnOptions, spawn } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { SkaldError } from "../core/errors.js";

export interface ChildOptions extends Pick<SpawnOptions, "cwd" | "env" | "uid" | "gid"> {
  /** All of the process's standard input. */
  readonly input?: string | Uint8Array;
  /** The signal that ends it at once. SIGKILL by default. */
  readonly killSignal?: NodeJS.Signals;
}

export interface Exit {
  readonly code: number | null;
  readonly signal: NodeJS.Signals | null;
}

const keptOutputLength = 4 * 1024 * 1024;
const pollEveryMs = 10;
const windows = process.platform === "win32";

/** A process that does not outlive this one, even if this one is killed. */
export class Child {
  readonly process: ChildProcess;
  /** Resolves once the process has ended and its output has been read. */
  readonly exited: Promise<Exit>;
  /** The end of what it printed. */
  stdout = "";
  stderr = "";
  readonly #killSignal: NodeJS.Signals;
  #running = true;

  constructor(command: string, args: readonly string[], { input, killSignal = "SIGKILL", ...rest }: ChildOptions = {}) {
    // In a process group of its own, or Ctrl-C would take a server away before its users have stopped.
    this.process = spawn(command, args, { ...rest, detached: !windows });
    this.#killSignal = killSignal;
    for (const name of ["stdout", "stderr"] as const) {
      this.process[name]?.setEncoding("utf8").on("data", (text: string) => {
        this[name] += text;
        if (this[name].length > 2 * keptOutputLength) this[name] = this[name].slice(-keptOutputLength);
      });
    }
    // A process may end without reading its input.
    this.process.stdin?.on("error", () => {}).end(input);
    this.process.on("error", (error) => {
      this.stderr += error.message;
    });
    this.exited = new Promise((resolve) => {
      this.process.once("close", (code, signal) => {
        this.#running = false;
        resolve({ code, signal });
      });
    });
    // Windows ends a process's children by itself.
    if (!windows && this.process.pid) tether(this.process, killSignal);
  }

  get running(): boolean {
    return this.#running;
  }

  get lastWords(): string {
    return (this.stderr || this.stdout).trim().split("\n").slice(-3).join("\n");
  }

  /** Polls until `check` returns something. Rejects with the process's last words if it ends first. */
  async until<T>(what: string, check: () => T | Promise<T>, timeoutMs = 120_000): Promise<NonNullable<T>> {
    for (const deadline = Date.now() + timeoutMs; ; await sleep(pollEveryMs)) {
      const ended = !this.#running;
      const found = await check();
      if (found) return found;
      if (!ended && Date.now() < deadline) continue;
      throw new SkaldError(
        "unavailable",
        `gave up waiting for ${what}${ended ? ", as it exited" : ""}: ${this.lastWords}`,
      );
    }
  }

  /** Sends a signal, also to a frozen process, and waits for the end. */
  kill(signal: NodeJS.Signals = this.#killSignal): Promise<Exit> {
    this.process.kill(signal);
    if (!windows) this.thaw();
    return this.exited;
  }

  /** Asks the process to stop, and waits for the end. */
  stop(): Promise<Exit> {
    return this.kill("SIGTERM");
  }

  freeze(): void {
    this.process.kill("SIGSTOP");
  }

  thaw(): void {
    this.process.kill("SIGCONT");
  }
}

/** A shell waits on a pipe from this process. The kernel closes the pipe however we die, and the shell ends the child. */
function tether(child: ChildProcess, signal: NodeJS.Signals): void {
  const script = `read released || { kill -s ${signal.slice(3)} ${child.pid}; kill -s CONT ${child.pid}; }`;
  const watchdog = spawn("/bin/sh", ["-c", script], { detached: true, stdio: ["pipe", "ignore", "ignore"] });
  watchdog.stdin.on("error", () => {});
  // Once the child is gone, its process id may be given to another.
  child.once("exit", () => watchdog.stdin.end("\n"));
}

/** Whether a server failed to start because its port is taken. */
export function isPortTaken(error: unknown): boolean {
  return /address already in use|only one usage of each socket address/i.test(String(error));
}
