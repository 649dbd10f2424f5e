import { fileURLToPath } from "node:url";
import type { Role } from "../../app.js";
import { Child } from "../../broker/child.js";
import { SkaldError } from "../../core/errors.js";

export interface ServeOptions {
  /** An application's module, or `bookstore`. */
  readonly module: string;
  readonly role: Role;
  readonly server: string;
  readonly dataDir: string;
  /** More flags for `skald serve`. */
  readonly flags?: readonly string[];
}

const command = fileURLToPath(new URL("../main.js", import.meta.url));

/** Drops the variables that lead to a real system, for this process and those it starts. */
export function forgetRealSystems(): void {
  for (const name of Object.keys(process.env)) {
    if (/^(NATS_(?!SERVER$)|SKALD_(?!DEBUG$|KEYS$|KEYS_FILE$)|BOOKSTORE_)/.test(name)) delete process.env[name];
  }
}

/** `skald serve` in a process of its own, as it runs in production. */
export class ServeProcess extends Child {
  readonly role: ServeOptions["role"];

  constructor({ module, role, server, dataDir, flags = [] }: ServeOptions) {
    const args = ["serve", "--role", role, "--data", dataDir, ...flags, "--", module];
    // In the environment, so that a module that connects by itself stays on this broker too.
    super(process.execPath, [command, ...args], { env: { ...process.env, NATS_URL: server } });
    this.role = role;
  }

  /** Waits until it serves, and returns the names of its sagas. */
  async serving(): Promise<string[]> {
    const line = await this.until(
      `the ${this.role} process`,
      () => /^\{.*"msg":"serving"\}$/m.exec(this.stderr)?.[0],
    ).catch((error) => {
      const cause = /^error: (.*)$/m.exec(this.stderr)?.[1];
      throw cause === undefined ? error : new SkaldError("invalid", cause);
    });
    const { sagas } = JSON.parse(line) as { sagas: string[] };
    return [...new Set(sagas.map((saga) => saga.replace(/ v\d+$/, "")))];
  }
}
