// Searches a check's schedules, fewest faults first. A database cannot be forked, so each is played from a fresh world.

import { setImmediate as nextTurn } from "node:timers/promises";
import { shareAcrossCopies } from "../core/copies.js";
import { SkaldError } from "../core/errors.js";
import { checkOptions, type OptionNames } from "../core/options.js";
import { type Check, nameOf, requireCheck } from "./check.js";
import { Coverage } from "./coverage.js";
import { type Faults, PlannedFaults, RandomFaults } from "./faults.js";
import type { Result } from "./judge.js";
import { counted, describeReport, describeViolation, type Report, type Schedule, type Violation } from "./report.js";
import { type Cast, simulate } from "./simulation.js";

export interface Progress {
  /** The number of faults in the schedules being played, or undefined while sampling. */
  readonly faults: number | undefined;
  readonly done: number;
  readonly total: number;
}

export interface ExploreOptions {
  /** Every schedule of up to this many faults is played. Default 2. */
  readonly faults?: number;
  /** How many random schedules of more faults follow. Default 200. */
  readonly samples?: number;
  /** Default 1. */
  readonly seed?: number;
  /** Stops the search. The report then says that it was interrupted. */
  readonly signal?: AbortSignal;
  readonly onProgress?: (progress: Progress) => void;
}

const exploreOptions: OptionNames<ExploreOptions> = {
  faults: true,
  samples: true,
  seed: true,
  signal: true,
  onProgress: true,
};

/** Its message tells the shortest failing schedule as a story, with a test to paste. */
export class CheckFailed extends Error {
  static {
    shareAcrossCopies(CheckFailed, "CheckFailed");
  }

  override readonly name = "CheckFailed";
  readonly report: Report;

  constructor(report: Report) {
    super(describeReport(report));
    this.report = report;
    // Test runners print an error's fields, and the message says it all.
    Object.defineProperty(this, "report", { enumerable: false });
  }
}

/** Puts a check through every schedule of a few faults and a sample of longer ones. Throws `CheckFailed` if one fails. */
export async function explore(check: Check, options: ExploreOptions = {}): Promise<Report> {
  checkOptions("explore()", options, exploreOptions);
  const report = await search(check, options);
  if (report.violation) throw new CheckFailed(report);
  return report;
}

export function search(check: Check, options: ExploreOptions): Promise<Report> {
  return new Search(check, options).run();
}

/** Plays one schedule as `explore` does, and returns its story. Throws if it fails, or if one of its faults cannot strike. */
export async function faultScenario(check: Check, schedule: Schedule): Promise<string> {
  requireCheck(check);
  checkOptions("the schedule", schedule, { faults: true, case: true, rival: true });
  const faults = new PlannedFaults(schedule.faults);
  const { problems, story, needsOperator } = await simulate(check, schedule, faults, new Coverage(check));
  const missed = faults.missed.map((fault) => `"${fault}" never struck: the saga or its handlers have changed`);
  const stuck = needsOperator
    ? ["a saga or an event needs an operator, because its provider may have forgotten a key"]
    : [];
  const all = [...problems, ...stuck, ...missed];
  if (all.length > 0) throw new Error(describeViolation({ schedule, problems: all, story: String(story) }));
  return String(story);
}

/** A schedule that passed, and the faults that can be added to its end. */
interface Branch extends Schedule {
  readonly next: readonly string[];
}

const extraFaults = 4;
const turnMs = 50;

class Search {
  readonly #check: Check;
  readonly #options: ExploreOptions & Required<Pick<ExploreOptions, "faults" | "samples" | "seed">>;
  readonly #coverage: Coverage;
  /** Each cast, with how many faults could strike its unbroken run. */
  readonly #casts: { cast: Cast; chances: number }[];
  readonly #exhausted: number[] = [];
  readonly #counts = { schedules: 0, sampled: 0, unrepeatable: 0, needOperator: 0 };
  #violation: Violation | undefined;
  #interrupted = false;
  #turnAt = performance.now();

  constructor(check: Check, options: ExploreOptions) {
    requireCheck(check);
    const { faults = 2, samples = 200, seed = 1 } = options;
    for (const [name, value] of Object.entries({ faults, samples, seed })) {
      if (!Number.isSafeInteger(value) || value < 0)
        throw new SkaldError("invalid", `${name} must be a whole number from 0`);
    }
    this.#check = check;
    this.#options = { ...options, faults, samples, seed };
    this.#coverage = new Coverage(check);
    const names = Object.keys(check.cases);
    const contested = names.filter((name) => check.cases[name]?.rival !== false);
    const casts = [...names.map((name) => ({ case: name })), ...contested.map((name) => ({ case: name, rival: true }))];
    this.#casts = casts.map((cast) => ({ cast, chances: 1 }));
  }

  async run(): Promise<Report> {
    let branches: Branch[] | undefined;
    for (let count = 0; count <= this.#options.faults && !this.#over; count++)
      branches = await this.#exhaust(count, branches);
    await this.#sample();
    const { schedules, sampled } = this.#counts;
    return {
      saga: nameOf(this.#check),
      schedules,
      violations: this.#violation ? 1 : 0,
      exhausted: this.#exhausted,
      sampled,
      seed: this.#options.seed,
      interrupted: this.#interrupted,
      notCovered: this.#notCovered(),
      violation: this.#violation,
    };
  }

  get #over(): boolean {
    this.#interrupted ||= !this.#violation && this.#options.signal?.aborted === true;
    return this.#interrupted || this.#violation !== undefined;
  }

  /** Plays every schedule of `count` faults: each shorter one, with each fault that can follow its last. */
  async #exhaust(count: number, shorter: readonly Branch[] | undefined): Promise<Branch[]> {
    const total = shorter?.reduce((sum, { next }) => sum + next.length, 0) ?? this.#casts.length;
    const branches: Branch[] = [];
    let done = 0;
    for (const schedule of shorter ? lengthened(shorter) : this.#casts.map(({ cast }) => ({ ...cast, faults: [] }))) {
      if (this.#over) return [];
      const faults = new PlannedFaults(schedule.faults);
      await this.#play(schedule, faults);
      if (faults.missed.length > 0) this.#counts.unrepeatable++;
      if (count < this.#options.faults) branches.push({ ...schedule, next: faults.next });
      const unbroken = count === 0 && this.#casts[done];
      if (unbroken) unbroken.chances = faults.chances;
      done++;
      this.#options.onProgress?.({ faults: count, done, total });
    }
    if (!this.#violation) this.#exhausted.push(total);
    return branches;
  }

  async #sample(): Promise<void> {
    const { faults: covered, samples, seed, onProgress } = this.#options;
    const counts = this.#counts;
    // A draw of too few faults has been played already, and a saga without commands may offer no more.
    for (let draw = 0; draw < samples * 4 && counts.sampled < samples && !this.#over; draw++) {
      const { cast, chances } = this.#casts[draw % this.#casts.length] as { cast: Cast; chances: number };
      const most = covered + extraFaults;
      const faults = new RandomFaults(`${seed} ${draw}`, Math.min(0.5, most / chances), most);
      await this.#play(cast, faults);
      if (faults.struck.length > covered) counts.sampled++;
      else counts.schedules--;
      onProgress?.({ faults: undefined, done: counts.sampled, total: samples });
      if (this.#violation) this.#violation = await this.#shrink(this.#violation);
    }
  }

  /** Drops faults, one at a time, for as long as the schedule still fails. */
  async #shrink(violation: Violation): Promise<Violation> {
    const { faults, ...cast } = violation.schedule;
    for (let index = 0; index < faults.length; index++) {
      const fewer = new PlannedFaults(faults.toSpliced(index, 1));
      const shorter = violationOf(cast, fewer, await simulate(this.#check, cast, fewer, this.#coverage));
      if (shorter) return this.#shrink(shorter);
    }
    return violation;
  }

  async #play(cast: Cast, faults: Faults): Promise<void> {
    const result = await simulate(this.#check, cast, faults, this.#coverage);
    this.#counts.schedules++;
    if (result.needsOperator) this.#counts.needOperator++;
    this.#violation = violationOf(cast, faults, result);
    if (performance.now() - this.#turnAt < turnMs) return;
    // Promises alone would starve timers, and with them Ctrl-C and a test's timeout.
    await nextTurn();
    this.#turnAt = performance.now();
  }

  #notCovered(): string[] {
    const { sampled, unrepeatable, needOperator } = this.#counts;
    const beyond = `schedules of ${this.#exhausted.length} or more faults`;
    return [
      sampled > 0 ? `${beyond}, apart from the sample` : beyond,
      ...this.#coverage.gaps,
      needOperator > 0 &&
        `the invariants of ${counted(needOperator, "schedule")} that ended stuck, because a provider may have ` +
          "forgotten a key and its handler has no reconcile hook",
      unrepeatable > 0 &&
        `${counted(unrepeatable, "schedule")} whose faults did not recur: the world is not deterministic`,
      "other inputs, a third case at once, and two handlers inside one database at the same time",
    ].filter((line) => line !== false);
  }
}

function* lengthened(branches: readonly Branch[]): Generator<Schedule> {
  for (const { next, faults, ...cast } of branches)
    for (const fault of next) yield { ...cast, faults: [...faults, fault] };
}

function violationOf(cast: Cast, { struck }: Faults, { problems, story }: Result): Violation | undefined {
  return problems.length > 0 ? { schedule: { ...cast, faults: struck }, problems, story: String(story) } : undefined;
}
