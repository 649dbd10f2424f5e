// Searches a check's schedules, fewest faults first. No fault is added at a state where it has been added before.
import { SkaldError } from "../core/errors.js";
import { type Case, type Check, nameOf, requireCheck } from "./check.js";
import { Crew, endsRound, type Workers } from "./crew.js";
import { hasRival } from "./entrants.js";
import { type Branch, type FaultScheduleList, lengthened } from "./fault-schedule-list.js";
import type { Drawn, Played, Pruning, Round } from "./fault-schedule-runner.js";
import { type Fork, PlannedFaults } from "./faults.js";
import { HandlerPairs, playInterleavings } from "./isolation.js";
import { assumptionsOf, gapsOf, type Tally, unconfirmed } from "./omissions.js";
import { type FaultSchedule, forReader, type Report, type Violation, violationOf } from "./report.js";
import { simulate } from "./simulate.js";
import type { Cast } from "./simulation.js";

export interface Progress {
  /** The number of faults in the schedules being played, or undefined while sampling. */
  readonly faults: number | undefined;
  readonly done: number;
  readonly total: number;
  /** Set while handlers are interleaved in those schedules. */
  readonly interleaving?: true;
}

export interface ExploreOptions {
  /** Every schedule of up to this many faults is played. Default 2. */
  readonly faults?: number;
  /** How many random schedules of more faults follow. Default 200. */
  readonly samples?: number;
  /** Default 1. */
  readonly seed?: number;
  /** Set it to false to play every schedule in a real world, even one that repeats what another has shown. */
  readonly prune?: boolean;
  /** Shows the fields that are marked as sensitive in the report. */
  readonly reveal?: boolean;
  /** Stops the search. The report then says that it was interrupted. */
  readonly signal?: AbortSignal;
  readonly onProgress?: (progress: Progress) => void;
}

type Settings = ExploreOptions & Required<Pick<ExploreOptions, "faults" | "samples" | "seed">>;

const extraFaults = 4;
/** One fault brings on the undos. */
const maxFaultsWithOverlap = 1;

export async function search(check: Check, options: ExploreOptions, workers?: Workers): Promise<Report> {
  requireCheck(check);
  const { faults = 2, samples = 200, seed = 1, prune = true } = options;
  for (const [name, value] of Object.entries({ faults, samples, seed })) {
    if (!Number.isSafeInteger(value) || value < 0)
      throw new SkaldError("invalid", `${name} must be a whole number from 0`);
  }
  if (typeof prune !== "boolean") throw new SkaldError("invalid", "prune must be true or false");
  const settings = { ...options, faults, samples, seed };
  let pruning: Pruning = prune && { clock: false, attempt: false };
  const doubts: string[] = [];
  for (let alone = false; ; ) {
    const crew = new Crew(check, alone ? undefined : workers);
    try {
      const outcome: Report | Pruning = await new Search(check, settings, pruning, crew)
        .run()
        .finally(() => crew.stop());
      // Worlds that share a database or a file disturb each other, so trouble beside a worker proves nothing yet.
      if (outcome && "saga" in outcome) {
        if (!crew.hasShared || !outcome.violation || (await recurs(check, outcome.violation)))
          return forReader({ ...outcome, notCovered: [...doubts, ...outcome.notCovered] }, options.reveal === true);
        doubts.push(unconfirmed(outcome.violation));
        alone = true;
      } else if (outcome === false && crew.hasShared) alone = true;
      else pruning = outcome;
    } catch (error) {
      if (!crew.hasShared) throw error;
      alone = true;
    }
  }
}

async function recurs(check: Check, { schedule }: Violation): Promise<boolean> {
  return (await playInterleavings(check, schedule)).result.problems.length > 0;
}

class Search {
  readonly #check: Check;
  readonly #settings: Settings;
  readonly #pruning: Pruning;
  readonly #crew: Crew;
  /** Each cast, with how many faults could strike its unbroken run. */
  readonly #casts: { cast: Cast; chances: number }[];
  readonly #exhausted: number[] = [];
  readonly #seen = new Set<string>();
  readonly #pairs = new HandlerPairs();
  readonly #tally: Tally = {
    schedules: 0,
    skipped: 0,
    sampled: 0,
    unrepeatable: 0,
    needOperator: 0,
    pairs: 0,
    interleavings: 0,
    stalledPairs: 0,
  };
  #violation: Violation | undefined;
  #mended: Pruning | undefined;
  #interrupted = false;

  constructor(check: Check, settings: Settings, pruning: Pruning, crew: Crew) {
    this.#check = check;
    this.#settings = settings;
    this.#pruning = pruning;
    this.#crew = crew;
    const names = Object.keys(check.cases);
    const contested = names.filter((name) => hasRival(check.cases[name] as Case));
    const casts = [...names.map((name) => ({ case: name })), ...contested.map((name) => ({ case: name, rival: true }))];
    this.#casts = casts.map((cast) => ({ cast, chances: 1 }));
  }

  /** Returns another pruning if the search must begin again with that. */
  async run(): Promise<Report | Pruning> {
    let schedules: FaultScheduleList = this.#casts.map(({ cast }) => ({ ...cast, faults: [] }));
    for (let count = 0; count <= this.#settings.faults && !this.#over; count++)
      schedules = await this.#exhaust(count, schedules);
    await this.#sample();
    if (this.#mended !== undefined) return this.#mended;
    const violation = this.#violation;
    const { schedules: played, skipped, sampled, pairs, interleavings } = this.#tally;
    const { coverage, usesStates } = this.#crew.runner;
    const pruneWasAsked = this.#settings.prune !== false;
    return {
      saga: nameOf(this.#check),
      schedules: played,
      violations: violation ? 1 : 0,
      exhausted: this.#exhausted,
      skipped,
      sampled,
      seed: this.#settings.seed,
      interleaved: { pairs, schedules: interleavings },
      interrupted: this.#interrupted,
      assumes: assumptionsOf(this.#pruning, pruneWasAsked, usesStates),
      // How far the workers had got at a violation is chance.
      notCovered: violation
        ? ["whatever follows the violation"]
        : gapsOf(this.#exhausted, this.#tally, coverage, this.#pairs.unmet),
      violation,
    };
  }

  get #over(): boolean {
    const ended = this.#violation !== undefined || this.#mended !== undefined;
    this.#interrupted ||= !ended && this.#settings.signal?.aborted === true;
    return this.#interrupted || ended;
  }

  /** Plays the schedules of `count` faults, and returns those of one more. */
  async #exhaust(count: number, schedules: FaultScheduleList): Promise<FaultScheduleList> {
    const { faults, signal, onProgress } = this.#settings;
    const round = { pruning: this.#pruning, forks: count < faults, handlings: count <= maxFaultsWithOverlap };
    const total = schedules.length;
    const branches: Branch[] = [];
    const withHandlings: [FaultSchedule, Played][] = [];
    const early = new Map<number, Played>();
    const plain: Played = {};
    let [done, taken] = [0, 0];
    // Results are taken in the order of the list, whichever comes first.
    await this.#crew.play(schedules, round, signal, (index, result) => {
      const tells = round.forks || round.handlings || endsRound(result) || result.needsOperator || result.unrepeatable;
      early.set(index, tells ? result : plain);
      for (let played = early.get(taken); played && !endsRound(this.#ending); played = early.get(++taken)) {
        early.delete(taken);
        this.#count(played);
        if (count === 0) (this.#casts[taken] as { chances: number }).chances = played.chances ?? 1;
        if (played.handlings?.length) withHandlings.push([schedules.at(taken) as FaultSchedule, played]);
        const next = this.#unseen(played.forks ?? []);
        if (next.length > 0) branches.push({ schedule: schedules.at(taken) as FaultSchedule, next });
      }
      onProgress?.({ faults: count, done: ++done, total });
    });
    if (taken < total && !endsRound(this.#ending)) for (const played of early.values()) this.#count(played);
    else if (!endsRound(this.#ending)) this.#exhausted.push(total);
    await this.#interleave(count, withHandlings);
    return lengthened(branches);
  }

  get #ending(): Played {
    return { violation: this.#violation, pruning: this.#mended };
  }

  #count({ violation, pruning, needsOperator, unrepeatable }: Played): void {
    this.#tally.schedules++;
    if (needsOperator) this.#tally.needOperator++;
    if (unrepeatable) this.#tally.unrepeatable++;
    this.#violation ??= violation;
    this.#mended ??= pruning;
  }

  /** A state that was seen before was reached with no more faults than now, so all that can follow it is played. */
  #unseen(forks: readonly Fork[]): string[] {
    return forks.flatMap(({ state, faults }) => {
      if (state === undefined) return faults;
      if (!this.#seen.has(state)) return this.#seen.add(state) && faults;
      this.#tally.skipped += faults.length;
      return [];
    });
  }

  async #interleave(count: number, played: readonly [FaultSchedule, Played][]): Promise<void> {
    const tally = this.#tally;
    for (const [done, [base, { handlings = [] }]] of played.entries()) {
      for (const { schedule, onMet } of this.#pairs.in(base, handlings)) {
        if (this.#over) return;
        const tried = await playInterleavings(this.#check, schedule, this.#settings.signal);
        this.#violation = violationOf(schedule, tried.faults.struck, tried.result);
        this.#settings.onProgress?.({ faults: count, done, total: played.length, interleaving: true });
        if (!tried.met) continue;
        onMet();
        tally[tried.stalled ? "stalledPairs" : "pairs"]++;
        tally.interleavings += tried.count;
        tally.schedules += tried.count;
        if (this.#over) return;
      }
    }
  }

  /** Samples are always played in a real world. */
  async #sample(): Promise<void> {
    const { faults: covered, samples, signal, onProgress } = this.#settings;
    const round: Round = { pruning: false, forks: false, handlings: false };
    const tally = this.#tally;
    // A draw of too few faults has been played already, and a saga without commands may offer no more.
    for (let drawn = 0; drawn < samples * 4 && tally.sampled < samples && !this.#over; ) {
      const [first, length] = [drawn, Math.min(samples - tally.sampled, samples * 4 - drawn)];
      const isSample = ({ struck = 0 }: Played): boolean => struck > covered;
      const results: Played[] = [];
      let done = tally.sampled;
      drawn += length;
      await this.#crew.play({ length, at: (index) => this.#draw(first + index) }, round, signal, (index, played) => {
        results[index] = played;
        if (isSample(played)) onProgress?.({ faults: undefined, done: ++done, total: samples });
      });
      for (const played of results.flat()) {
        this.#count(played);
        if (isSample(played)) tally.sampled++;
        else tally.schedules--;
        if (!played.violation) continue;
        this.#violation = await this.#shrink(played.violation);
        return;
      }
    }
  }

  #draw(number: number): Drawn {
    const { cast, chances } = this.#casts[number % this.#casts.length] as { cast: Cast; chances: number };
    const most = this.#settings.faults + extraFaults;
    const draw = { seed: `${this.#settings.seed} ${number}`, odds: Math.min(0.5, most / chances), most };
    return { ...cast, faults: [], draw };
  }

  /** Drops faults, one at a time, for as long as the schedule still fails. */
  async #shrink(violation: Violation): Promise<Violation> {
    const { faults, ...cast } = violation.schedule;
    for (let index = 0; index < faults.length; index++) {
      const fewer = new PlannedFaults(faults.toSpliced(index, 1));
      const result = await simulate(this.#check, cast, fewer, this.#crew.runner.coverage);
      const shorter = violationOf(cast, fewer.struck, result);
      if (shorter) return this.#shrink(shorter);
    }
    return violation;
  }
}
