// Shares a list of schedules among this process and its workers, with the same result as if it were played in order.
import { setImmediate as nextTurn } from "node:timers/promises";
import type { Check } from "./check.js";
import type { Reached } from "./coverage.js";
import type { FaultScheduleList } from "./fault-schedule-list.js";
import { FaultScheduleRunner, type Played, type Round } from "./fault-schedule-runner.js";
import type { FaultSchedule } from "./report.js";

/** Another process, which loads the same check. */
export interface Worker {
  readonly ready: Promise<unknown>;
  play(schedules: readonly FaultSchedule[], round: Round): Promise<PlayedShare>;
  /** Resolves once it has finished its schedule, closed that world and gone. */
  stop(): Promise<void>;
}

export interface PlayedShare {
  /** It ends early with the first that ends the round. */
  readonly played: readonly Played[];
  readonly reached: Reached;
}

export interface Workers {
  /** How many, besides this process. */
  readonly count: number;
  /** A search that ends sooner is not worth the start of a process. */
  readonly afterMs: number;
  start(): Worker;
}

/** Neighbours ask the world much the same, so each process works through one stretch. */
interface Stretch {
  from: number;
  to: number;
}

const turnMs = 10;
const shareMs = 250;

export function endsRound({ violation, pruning }: Played): boolean {
  return violation !== undefined || pruning !== undefined;
}

export class Crew {
  /** Whether another process has been at work beside this one. */
  hasShared = false;
  readonly runner: FaultScheduleRunner;
  readonly #workers: Workers | undefined;
  readonly #startsAt: number;
  readonly #started: Worker[] = [];
  readonly #ready: Worker[] = [];
  #onReady: ((worker: Worker) => void) | undefined;
  #failure: { error: unknown } | undefined;

  constructor(check: Check, workers: Workers | undefined) {
    this.runner = new FaultScheduleRunner(check);
    this.#workers = workers;
    this.#startsAt = performance.now() + (workers?.afterMs ?? 0);
  }

  /** Plays at least every schedule before the first that ends the round, unless the signal stops it. */
  async play(
    schedules: FaultScheduleList,
    round: Round,
    signal: AbortSignal | undefined,
    onPlayed: (index: number, played: Played) => void,
  ): Promise<void> {
    const own = { from: 0, to: schedules.length };
    const stretches = [own];
    const take = (stretch: Stretch, count: number): [number, FaultSchedule[]] => {
      if (stretch.from >= stretch.to) takeHalf(stretch, stretches);
      const { from } = stretch;
      const length = signal?.aborted || this.#failure ? 0 : Math.max(0, Math.min(count, stretch.to - from));
      stretch.from += length;
      return [from, Array.from({ length }, (_, offset) => schedules.at(from + offset) as FaultSchedule)];
    };
    const report = (index: number, played: Played): void => {
      if (endsRound(played)) for (const stretch of stretches) stretch.to = Math.min(stretch.to, index);
      onPlayed(index, played);
    };
    const employ = async (worker: Worker): Promise<void> => {
      const stretch = { from: 0, to: 0 };
      stretches.push(stretch);
      for (let size = 1; ; ) {
        const [from, share] = take(stretch, Math.min(size, Math.ceil(Math.max(1, stretch.to - stretch.from) / 2)));
        if (share.length === 0) return;
        const began = performance.now();
        const { played, reached } = await worker.play(share, round);
        size = Math.ceil(share.length * Math.min(2, shareMs / (performance.now() - began)));
        this.runner.coverage.merge(reached);
        for (const [offset, each] of played.entries()) report(from + offset, each);
      }
    };
    const employed: Promise<void>[] = [];
    this.#onReady = (worker) => employed.push(employ(worker).catch(this.#fail));
    for (const worker of this.#ready) this.#onReady(worker);
    await this.#playHere(() => take(own, 1), round, report).catch(this.#fail);
    this.#onReady = undefined;
    await Promise.all(employed);
    if (this.#failure) throw this.#failure.error;
  }

  async stop(): Promise<void> {
    await Promise.all(this.#started.map((worker) => worker.stop()));
  }

  async #playHere(
    take: () => [number, FaultSchedule[]],
    round: Round,
    report: (index: number, played: Played) => void,
  ): Promise<void> {
    let turnAt = performance.now();
    for (;;) {
      if (performance.now() >= this.#startsAt) await this.#startWorkers();
      const [index, [schedule]] = take();
      if (!schedule) return;
      report(index, await this.runner.play(schedule, round));
      if (performance.now() - turnAt < turnMs) continue;
      // Promises alone would starve timers and the workers' messages, and with them Ctrl-C and a test's timeout.
      await nextTurn();
      turnAt = performance.now();
    }
  }

  /** Workers that are wanted from the very start are waited for. */
  #startWorkers(): Promise<unknown> | undefined {
    const workers = this.#workers;
    if (!workers || this.hasShared) return;
    this.hasShared = true;
    for (let count = 0; count < workers.count; count++) this.#started.push(workers.start());
    const enlist = (worker: Worker): void => {
      this.#ready.push(worker);
      this.#onReady?.(worker);
    };
    // One that cannot start, as when the module takes a port, leaves its share to the others.
    const started = Promise.allSettled(this.#started.map((worker) => worker.ready.then(() => enlist(worker))));
    return workers.afterMs === 0 ? started : undefined;
  }

  readonly #fail = (error: unknown): void => {
    this.#failure ??= { error };
  };
}

function takeHalf(idle: Stretch, stretches: readonly Stretch[]): void {
  const longest = stretches.reduce((a, b) => (b.to - b.from > a.to - a.from ? b : a));
  const { from, to } = longest;
  if (from >= to) return;
  longest.to = (from + to) >>> 1;
  Object.assign(idle, { from: longest.to, to });
}
