// Plays a search's schedules in one process. A database cannot be forked, so a schedule that asks the world
// anything new is played from a fresh one. Any other is played against the answers that worlds have given before.
import type { Check, World } from "./check.js";
import { Coverage } from "./coverage.js";
import { DecisionMemory } from "./decision-memory.js";
import { type Fork, PlannedFaults, RandomFaults } from "./faults.js";
import type { Result } from "./judge.js";
import { type FaultSchedule, type Violation, violationOf } from "./report.js";
import type { Dependence } from "./saga-key.js";
import { simulate, simulateIn } from "./simulate.js";
import type { Handling } from "./stage.js";
import { Story } from "./story.js";
import { type Calling, WorldCalls, WorldMemory } from "./world-memory.js";

/** What tells states apart, or false to play every schedule in a real world. */
export type Pruning = Dependence | false;

/** What holds for all schedules of one number of faults. */
export interface Round {
  readonly pruning: Pruning;
  /** Whether schedules of one more fault follow. */
  readonly forks: boolean;
  readonly handlings: boolean;
}

/** A sample, whose faults are drawn as it is played. */
export interface Drawn extends FaultSchedule {
  readonly draw: { readonly seed: string; readonly odds: number; readonly most: number };
}

export interface Played {
  readonly violation?: Violation;
  /** Set if the world has shown that the pruning is wrong for it. The search must begin again, with this one. */
  readonly pruning?: Pruning;
  readonly needsOperator?: boolean;
  /** One of its faults did not strike. */
  readonly unrepeatable?: boolean;
  readonly forks?: readonly Fork[];
  readonly handlings?: readonly Handling[];
  /** How many faults could have struck. */
  readonly chances?: number;
  /** How many of a sample's did. */
  readonly struck?: number;
}

export class FaultScheduleRunner {
  readonly coverage: Coverage;
  /** Whether it has gone by the world's `stateOf`. */
  usesStates = false;
  readonly #check: Check;
  readonly #decisions = new DecisionMemory();
  #memory: WorldMemory | undefined;
  /** It has been closed, and serves only to say what its participants subscribe to. */
  #lastWorld: World | undefined;

  constructor(check: Check) {
    this.#check = check;
    this.coverage = new Coverage(check);
  }

  async play(schedule: FaultSchedule | Drawn, round: Round): Promise<Played> {
    if ("draw" in schedule) return this.#sample(schedule);
    const { pruning } = round;
    if (pruning && (!this.#memory || this.#memory.isFull)) {
      this.#memory = new WorldMemory(pruning);
      this.#lastWorld = undefined;
    }
    const [memory, known] = [this.#memory, this.#lastWorld];
    const recalled = memory && known && (await this.#recall(schedule, round, memory, known));
    if (recalled) return recalled;

    if (!memory?.nextWorldDefers(schedule.faults.length)) return this.#playReally(schedule, round, "real");
    const played = await this.#playReally(schedule, round, "defer");
    if (!played.violation) return played;
    // Only a world that gets every call in its order fails a check. If that passes, its participants share something.
    const again = await this.#playReally(schedule, round, "real");
    return again.violation ? again : { pruning: false };
  }

  async #sample({ draw, ...cast }: Drawn): Promise<Played> {
    const faults = new RandomFaults(draw.seed, draw.odds, draw.most);
    const result = await simulate(this.#check, cast, faults, this.coverage);
    const { struck } = faults;
    return { violation: violationOf(cast, struck, result), needsOperator: result.needsOperator, struck: struck.length };
  }

  async #playReally(schedule: FaultSchedule, round: Round, calling: Calling): Promise<Played> {
    const { pruning } = round;
    const story = new Story();
    const calls = new WorldCalls(() => story.now, this.#memory, calling);
    const [faults, handlings] = beginning(schedule, round);
    const onWorld = (world: World): unknown => (this.#lastWorld = world);
    const staging = { story, calls, decisions: calls.defers ? this.#decisions : undefined, handlings, onWorld };
    const result = await simulate(this.#check, schedule, faults, this.coverage, staging);
    this.usesStates ||= calls.isParted;
    const played = playedOf(schedule, faults, handlings, result);
    const mended = pruning && !played.violation ? mend(pruning, calls) : undefined;
    // What was remembered of such a schedule must not let another one pass.
    if (played.violation || mended !== undefined) this.#memory = this.#lastWorld = undefined;
    return mended === undefined ? played : { pruning: mended };
  }

  /** Returns nothing unless the schedule passes. So only a real world ever fails a check. */
  async #recall(schedule: FaultSchedule, round: Round, memory: WorldMemory, world: World): Promise<Played | undefined> {
    const story = new Story();
    const calls = new WorldCalls(() => story.now, memory, "recall");
    const [faults, handlings] = beginning(schedule, round);
    try {
      const result = await simulateIn(world, this.#check, schedule, faults, this.coverage, {
        story,
        calls,
        decisions: this.#decisions,
        handlings,
      });
      const passes = result.problems.length === 0 && mend(memory.dependence, calls) === undefined;
      return passes ? playedOf(schedule, faults, handlings, result) : undefined;
    } catch {
      return undefined;
    }
  }
}

function beginning({ faults }: FaultSchedule, round: Round): [PlannedFaults, Handling[] | undefined] {
  const keeps = round.forks && (round.pruning ? "faultsByState" : "faults");
  return [new PlannedFaults(faults, keeps || "nothing"), round.handlings ? [] : undefined];
}

function playedOf(
  schedule: FaultSchedule,
  faults: PlannedFaults,
  handlings: Handling[] | undefined,
  result: Result,
): Played {
  return {
    violation: violationOf(schedule, faults.struck, result),
    needsOperator: result.needsOperator,
    unrepeatable: faults.missed.length > 0,
    forks: faults.forks,
    handlings,
    chances: faults.chances,
  };
}

function mend({ clock, attempt }: Dependence, { read, wavered }: WorldCalls): Pruning | undefined {
  if ((read.clock && !clock) || (read.attempt && !attempt)) {
    return { clock: clock || read.clock, attempt: attempt || read.attempt };
  }
  return wavered ? false : undefined;
}
