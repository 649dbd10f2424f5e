import { randomUUID } from "node:crypto";
import { Session } from "node:inspector";
import { createContext } from "node:vm";

/**
 * Runs synchronous code with a timeout. A `vm` timeout does the same, but starts and joins a thread for each call, which
 * costs more than most decisions. The inspector leaves its timer to a thread that V8 has anyway. A session within the
 * process opens no port.
 */
export class Stoppable {
  readonly #session = new Session();
  /** The globals of a context of its own. The inspector forgets the main one when the process sends itself a signal. */
  readonly #globals: { work?: () => void } = {};
  #contextId: number | undefined;

  constructor() {
    const name = `skald-${randomUUID()}`;
    createContext(this.#globals, { name });
    this.#session.connect();
    this.#session.on("Runtime.executionContextCreated", ({ params: { context } }) => {
      if (context.name === name) this.#contextId = context.id;
    });
    // This announces every context at once. Left on, it would also record each call of the console.
    this.#session.post("Runtime.enable");
    this.#session.post("Runtime.disable");
  }

  /** `work` must not throw. After `timeoutMs` it is stopped wherever it is, without its `finally` blocks. */
  run(work: () => void, timeoutMs: number): void {
    this.#globals.work = work;
    this.#session.post("Runtime.evaluate", { expression: "work()", contextId: this.#contextId, timeout: timeoutMs });
    this.#globals.work = undefined;
  }
}
