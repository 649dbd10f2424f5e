// Searches for isolation bugs: finds the handlers that can be in one PostgreSQL database at once, and interleaves them.
import type { Check } from "./check.js";
import { Coverage } from "./coverage.js";
import { PlannedFaults } from "./faults.js";
import type { Result } from "./judge.js";
import { Overlap } from "./overlap.js";
import type { FaultSchedule } from "./report.js";
import { simulate } from "./simulate.js";
import type { Handling } from "./stage.js";

/** A lost update, write skew and a deadlock each need one. */
export const maxSwitches = 2;
/** Keeping a message back can change a schedule so that the other never comes. */
const maxTriesPerPair = 3;

export interface Interleavings {
  readonly count: number;
  /** Whether the two handlers came together at all. */
  readonly met: boolean;
  readonly stalled: boolean;
  /** That of the first interleaving that fails, or else of the last. */
  readonly result: Result;
  readonly faults: PlannedFaults;
}

/** Plays a schedule once for each order of its two overlapping handlers' statements, with the fewest switches first. */
export async function playInterleavings(
  check: Check,
  schedule: FaultSchedule,
  signal?: AbortSignal,
): Promise<Interleavings> {
  const coverage = new Coverage(check);
  const plans: number[][] = [[]];
  for (let count = 1; ; count++) {
    const switches = plans.shift() as number[];
    const overlap = schedule.overlap && new Overlap(schedule.overlap, switches);
    const faults = new PlannedFaults(schedule.faults);
    const result = await simulate(check, schedule, faults, coverage, { overlap });
    const { choices = 0, stalled = false } = overlap?.played ?? {};
    // To choose who begins is no switch.
    if (switches.filter((turn) => turn > 0).length < maxSwitches) {
      for (let turn = (switches.at(-1) ?? -1) + 1; turn < choices; turn++) plans.push([...switches, turn]);
    }
    if (result.problems.length > 0 || stalled || plans.length === 0 || signal?.aborted) {
      return { count, met: overlap?.played !== undefined, stalled, result, faults };
    }
  }
}

/** Each pair of a case's handlers is interleaved once, in the first schedule that brings the two together. */
export class HandlerPairs {
  /** How many more schedules may try to. */
  readonly #tries = new Map<string, number>();
  /** By database: the handlers that any case has reached, each with those that it has met. */
  readonly #met = new Map<string, Map<string, Set<string>>>();

  /** Any two handlers of a database can meet in production, also one with itself. These have not met here. */
  get unmet(): string[] {
    return [...this.#met.values()].flatMap((handlers) =>
      [...handlers].flatMap(([first, met], index) =>
        [...handlers.keys()].slice(index).flatMap((second) => (met.has(second) ? [] : `${first} with ${second}`)),
      ),
    );
  }

  /** The schedules that are still to be tried, each with its `overlap`. Call `onMet` once its handlers have met. */
  *in(schedule: FaultSchedule, handlings: readonly Handling[]): Generator<{ schedule: FaultSchedule; onMet(): void }> {
    for (const [index, first] of handlings.entries()) {
      const metByFirst = this.#metBy(first);
      for (const second of handlings.slice(index + 1)) {
        const independent = first.subject !== second.subject || first.onTheirWay.includes(second.name);
        if (!independent || first.database !== second.database || first.at !== second.at) continue;
        const pair = JSON.stringify([schedule.case, ...[first.name, second.name].sort()]);
        const tries = this.#tries.get(pair) ?? maxTriesPerPair;
        if (tries === 0) continue;
        this.#tries.set(pair, tries - 1);
        const overlap = [first.place, second.place] as const;
        const onMet = (): void => {
          this.#tries.set(pair, 0);
          metByFirst.add(second.what);
          this.#metBy(second).add(first.what);
        };
        yield { schedule: { ...schedule, overlap }, onMet };
      }
    }
  }

  #metBy({ database, what }: Handling): Set<string> {
    const handlers = this.#met.get(database) ?? new Map<string, Set<string>>();
    const met = handlers.get(what) ?? new Set();
    this.#met.set(database, handlers.set(what, met));
    return met;
  }
}
