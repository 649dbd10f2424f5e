import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "pino";
import { messageOf } from "../core/errors.js";
import { retry } from "../runtime/retry.js";
import type { Bus } from "../transport/bus.js";

/** A task that has failed ever since a time. */
export interface Trouble {
  readonly task: string;
  readonly message: string;
  readonly since: number;
}

const pauseAfterTroubleMs = 500;
const repeatWarningMs = 60_000;
/** A task that fails again within this time has not recovered in between. */
const recoveredAfterMs = 10_000;

/** One participant's background tasks. Each outlasts any outage by starting again. */
export class Loops {
  readonly #bus: Bus;
  readonly #logger: Logger;
  readonly #stopping = new AbortController();
  readonly #running: Promise<void>[] = [];
  readonly #periodic: Promise<void>[] = [];
  readonly #troubles = new Map<string, Trouble & { lastAt: number; warnedAt: number }>();

  constructor(bus: Bus, logger: Logger) {
    this.#bus = bus;
    this.#logger = logger;
    setMaxListeners(0, this.signal);
  }

  get signal(): AbortSignal {
    return this.#stopping.signal;
  }

  get troubles(): Trouble[] {
    return [...this.#troubles.values()]
      .filter(({ lastAt }) => Date.now() - lastAt < recoveredAfterMs)
      .map(({ task, message, since }) => ({ task, message, since }));
  }

  /** Runs the work again until it returns. `again` says that it has failed before. */
  keep(task: string, work: (again: boolean) => Promise<void>): void {
    this.#running.push(this.#persist(task, work));
  }

  #persist(task: string, work: (again: boolean) => Promise<void>): Promise<void> {
    let again = false;
    const attempt = async (): Promise<void> => (this.#bus.closed ? undefined : work(again));
    const mayRepeat = (error: unknown): boolean => {
      this.failed(task, error);
      again = true;
      return true;
    };
    const pauses = { firstPauseMs: pauseAfterTroubleMs, maxPauseMs: pauseAfterTroubleMs };
    // It rejects only for the stop.
    return retry(attempt, { mayRepeat, signal: this.signal, ...pauses }).catch(() => {});
  }

  /** Runs the work after each pause, and again at once for as long as it returns true. It must call no handler. */
  every(task: string, everyMs: number, work: () => Promise<unknown>): void {
    const repeating = this.#persist(task, async (again) => {
      for (let now = again; now || (await this.pause(everyMs * (0.5 + Math.random()), false)); ) {
        now = (await work()) === true && !this.signal.aborted;
      }
    });
    this.#periodic.push(repeating);
  }

  failed(task: string, error: unknown): void {
    // The bus reports its own outages.
    if (!this.#bus.connected || this.signal.aborted) return;
    const now = Date.now();
    const earlier = this.#troubles.get(task);
    const since = earlier && now - earlier.lastAt < recoveredAfterMs ? earlier.since : now;
    const trouble = { task, message: messageOf(error), since, lastAt: now, warnedAt: earlier?.warnedAt ?? 0 };
    this.#troubles.set(task, trouble);
    if (now - trouble.warnedAt < repeatWarningMs) return;
    trouble.warnedAt = now;
    this.#logger.warn({ error: trouble.message }, `${task} failed, and will be tried again`);
  }

  /** Resolves with false if the service is stopping. */
  async pause(ms: number, ref = true): Promise<boolean> {
    const slept = await sleep(Math.min(ms, 2 ** 31 - 1), true, { signal: this.signal, ref }).catch(() => false);
    return slept && !this.#bus.closed;
  }

  /** Resolves once a stop has ended the work of `every`, which a locked database can hold for its whole timeout. */
  get periodicEnded(): Promise<unknown> {
    return Promise.all(this.#periodic);
  }

  /** Waits only for the work of `keep`. */
  async stop(): Promise<void> {
    this.#stopping.abort();
    // The iterator also visits a task that another starts meanwhile.
    for (const running of this.#running) await running;
  }
}
