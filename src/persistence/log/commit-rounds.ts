import type { Bus } from "../../transport/bus.js";

/** A log with a block to write. */
export interface Committer {
  /** How many records the block has so far. */
  readonly gathered: number;
  /** Whether the block takes no more. */
  readonly isFull: boolean;
  /** How many sagas may soon add to it. */
  sagasAtWork(): number;
  /** Writes the block, then calls `finished` and waits for its promise before telling anyone. */
  commit(finished: () => Promise<void>): unknown;
}

/** A round waits no longer for its slowest log, so that one sick partition cannot hold up the others. */
const patienceMs = 10;
/** While rounds have fewer records than this, the engine is not under load, and no log waits for more. */
const minLoad = 4;
/** A round waits for this many records for each saga at work. With more, the participants would run dry meanwhile. */
const ripeShare = 0.5;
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
 * Decides when an engine's logs write. A write costs the broker an fsync however little it holds, and the
 * commands that follow it cost mostly in waking the broker and the participants. So logs write in step, and under load
 * they wait a little for the replies that their sagas expect. They wait as one, or chance would split each burst in parts.
 */
export class CommitRounds {
  readonly #bus: Bus;
  #waiting: Committer[] = [];
  /** When the first of them joined. */
  #waitingSince = 0;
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
    if (this.#waiting.push(log) === 1) this.#waitingSince = performance.now();
    this.review();
  }

  /** A log that waits has gained a record. */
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

  /** If the round is not due, it sees to another look when it will be. */
  #takeDue(): Committer[] {
    const holdMs = this.#load < minLoad ? 0 : Math.min(this.#load * holdMsPerRecord, maxHoldMs);
    const quietMs = Math.max(minQuietMs, this.#load * quietMsPerRecord);
    const now = performance.now();
    const logs = this.#waiting;
    const records = recordsIn(logs);
    if (records !== this.#seen.records) this.#seen = { records, since: now };
    const waitMs = Math.min(this.#waitingSince + holdMs, this.#seen.since + quietMs) - now;
    // An empty log has been closed, or only proves its owner.
    const atWork = logs.reduce((sum, log) => sum + (log.gathered > 0 ? log.sagasAtWork() : 0), 0);
    clearTimeout(this.#holding);
    if (waitMs > 0 && records < ripeShare * atWork && !logs.some(({ isFull }) => isFull)) {
      this.#holding = setTimeout(this.review, Math.ceil(waitMs));
      return [];
    }
    this.#waiting = [];
    this.#seen = { records: 0, since: now };
    return logs;
  }
}

function recordsIn(logs: readonly Committer[]): number {
  return logs.reduce((sum, { gathered }) => sum + gathered, 0);
}
