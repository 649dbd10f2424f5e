import { mkdirSync, readdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { Child, type ChildOptions } from "../../src/broker/child.js";
import type { Timings } from "../../src/runtime/timings.js";
import { cleanUp, tempDir } from "./cleanup.js";

export const projectRoot = fileURLToPath(new URL("../..", import.meta.url));

/** The built `skald` command, running. `kill()`, `stop()`, `freeze()` and `thaw()` signal it. */
export class SkaldProcess extends Child {
  get output(): string {
    return this.stdout + this.stderr;
  }

  /** Waits until it has printed this, on either stream. */
  async printed(text: string | RegExp): Promise<void> {
    await this.until(`skald to print ${text}`, () =>
      typeof text === "string" ? this.output.includes(text) : text.test(this.output),
    );
  }

  /** Waits for the end. */
  async finished(): Promise<{ code: number | null; stdout: string; stderr: string }> {
    const { code } = await this.exited;
    return { code, stdout: this.stdout, stderr: this.stderr };
  }
}

interface SkaldOptions extends ChildOptions {
  readonly timings?: Partial<Timings>;
  /** How far its wall clock is ahead, so that no test waits for a saga's timer. */
  readonly clockAheadMs?: number;
}

/** Node's flags that run this code before the program. */
const preload = (code: string): string[] => ["--import", `data:text/javascript,${encodeURIComponent(code)}`];

/** Runs `skald` in an empty folder unless `cwd` is given. `env` adds to an environment without the user's NATS settings. */
export function skald(args: readonly string[], { timings, clockAheadMs, ...options }: SkaldOptions = {}): SkaldProcess {
  const module = JSON.stringify(pathToFileURL(`${projectRoot}dist/runtime/timings.js`));
  const flags = [
    ...(timings ? preload(`Object.assign((await import(${module})).defaultTimings, ${JSON.stringify(timings)})`) : []),
    ...(clockAheadMs ? preload(`const { now } = Date; Date.now = () => now() + ${clockAheadMs}`) : []),
  ];
  const child = new SkaldProcess(process.execPath, [...flags, `${projectRoot}dist/cli/main.js`, ...args], {
    ...options,
    cwd: options.cwd ?? tempDir(),
    env: { ...process.env, NO_COLOR: "1", FORCE_COLOR: undefined, ...options.env },
  });
  cleanUp(() => child.kill());
  return child;
}

/** An empty project with this checkout installed as `skald-sagas`, beside all of the checkout's own packages. */
export function linkedProject(): string {
  const folder = tempDir();
  mkdirSync(join(folder, "node_modules"));
  for (const name of readdirSync(join(projectRoot, "node_modules")).filter((name) => !/^\.(?!bin$)/.test(name))) {
    symlinkSync(join(projectRoot, "node_modules", name), join(folder, "node_modules", name), "junction");
  }
  symlinkSync(projectRoot, join(folder, "node_modules", "skald-sagas"), "junction");
  return folder;
}
