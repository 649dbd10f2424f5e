import type { Bus } from "../../transport/bus.js";

/** Writes one batch, then calls `finished` and waits for its promise before telling anyone. */
export type Commit = (finished: () => Promise<void>) => unknown;

/** A round waits no longer for its slowest log, so that one sick partition cannot hold up the others. */
const patienceMs = 10;

/**
 * Has the logs of one engine write in step. Left to themselves, their acknowledgements come one by one, and each sends
 * a handful of sagas through the engine, the broker and the participants, whose cost lies mostly in being woken.
 */
export class CommitRounds {
  readonly #bus: Bus;
  #waiting: Commit[] = [];
  #busy = false;

  constructor(bus: Bus) {
    this.#bus = bus;
  }

  join(commit: Commit): void {
    this.#waiting.push(commit);
    this.#next();
  }

  #next(): void {
    if (this.#busy || this.#waiting.length === 0) return;
    this.#busy = true;
    this.#bus.beforeWrite(this.#begin);
  }

  readonly #begin = (): void => {
    const commits = this.#waiting;
    this.#waiting = [];
    let unfinished = commits.length;
    let end!: () => void;
    const ended = new Promise<void>((resolve) => {
      end = resolve;
    });
    const timer = setTimeout(end, patienceMs);
    void ended.then(() => {
      clearTimeout(timer);
      this.#busy = false;
      this.#next();
    });
    const finished = (): Promise<void> => {
      if (--unfinished === 0) end();
      return ended;
    };
    for (const commit of commits) commit(finished);
  };
}
