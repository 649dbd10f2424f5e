import type { Bus } from "../../transport/bus.js";

/** A log with a block to write. */
export interface Committer {
  /** How many records the block has so far. */
  readonly gathered: number;
  /** Whether most of the sagas that may soon add to the block have done so. */
  readonly isRipe: boolean;
  /** Writes the block, then calls `finished` and waits for its promise before telling anyone. */
  commit(finished: () => Promise<void>): unknown;
}

/** A round waits no longer for its slowest log, so that one sick partition cannot hold up the others. */
const patienceMs = 10;
/** While rounds have fewer records than this, the engine is not under load, and no log waits for more. */
const minLoad = 4;
const holdMsPerRecord = 0.5;
const maxHoldMs = 8;
/**
 * A pause between records shows that the replies which are still expected are of slow commands, once it is longer than
 * quick participants need for a round's commands.
 */
const minQuietMs = 2;
const quietMsPerRecord = 0.04;
/** The weight of the latest round in the load. */
const smoothing = 0.25;

/**
 * Decides which of an engine's logs write, and when. A write costs the broker an fsync however little it holds, and the
 * commands that follow it cost mostly in waking the broker and the participants. So logs write in step, and under load
 * a log waits a little for the replies that its sagas expect.
 */
export class CommitRounds {
  readonly #bus: Bus;
  /** With the time at which each joined, oldest first. */
  #waiting: (readonly [Committer, number])[] = [];
  /** Records to a round, on a moving average. */
  #load = 0;
  #busy = false;
  /** How many records the waiting logs had at the last look, and since when. */
  #seen = { records: 0, since: 0 };
  #holding: NodeJS.Timeout | undefined;

  constructor(bus: Bus) {
    this.#bus = bus;
  }

  join(log: Committer): void {
    this.#waiting.push([log, performance.now()]);
    this.review();
  }

  /** A log that waits may have become ripe. */
  readonly review = (): void => {
    if (this.#busy || this.#waiting.length === 0) return;
    this.#busy = true;
    this.#bus.beforeWrite(this.#begin);
  };

  readonly #begin = (): void => {
    const logs = this.#takeDue();
    if (logs.length === 0) {
      this.#busy = false;
      return;
    }
    this.#load += smoothing * (recordsIn(logs) - this.#load);
    let unfinished = logs.length;
    let end!: () => void;
    const ended = new Promise<void>((resolve) => {
      end = resolve;
    });
    const timer = setTimeout(end, patienceMs);
    void ended.then(() => {
      clearTimeout(timer);
      this.#busy = false;
      this.review();
    });
    const finished = (): Promise<void> => {
      if (--unfinished === 0) end();
      return ended;
    };
    for (const log of logs) log.commit(finished);
  };

  /** If no log is due, it sees to another look when the first will be. */
  #takeDue(): Committer[] {
    const holdMs = this.#load < minLoad ? 0 : Math.min(this.#load * holdMsPerRecord, maxHoldMs);
    const quietMs = Math.max(minQuietMs, this.#load * quietMsPerRecord);
    const now = performance.now();
    const records = recordsIn(this.#waiting.map(([log]) => log));
    if (records !== this.#seen.records) this.#seen = { records, since: now };
    const [, oldestSince] = this.#waiting[0] as readonly [Committer, number];
    const waitMs = Math.min(oldestSince + holdMs, this.#seen.since + quietMs) - now;
    const due = this.#waiting.filter(([log]) => waitMs <= 0 || log.isRipe);
    clearTimeout(this.#holding);
    if (due.length === 0) {
      this.#holding = setTimeout(this.review, Math.ceil(waitMs));
      return [];
    }
    this.#waiting = this.#waiting.filter((entry) => !due.includes(entry));
    this.#seen = { records: 0, since: now };
    return due.map(([log]) => log);
  }
}

function recordsIn(logs: readonly Committer[]): number {
  return logs.reduce((sum, { gathered }) => sum + gathered, 0);
}
