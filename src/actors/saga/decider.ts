// Takes a saga's decisions so that its code can harm no other: under the watchdog, and in parts if it is long.
import { admit } from "../../core/admit.js";
import { type Decided, decide, decideMore } from "../../core/decide.js";
import type { Rules } from "../../core/decision.js";
import { SkaldError } from "../../core/errors.js";
import { evolve } from "../../core/evolve.js";
import type { SagaInput } from "../../core/inputs.js";
import type { Pace } from "../../core/plan.js";
import { type SagaState, taskAwaiting } from "../../core/state.js";
import type { PartitionStore } from "../../persistence/partition-store.js";
import { within } from "../../runtime/maybe-promise.js";
import type { Timings } from "../../runtime/timings.js";
import { Runaway, type Watchdog, watchdogOf } from "../../runtime/watchdog.js";
import { Probation } from "./probation.js";

/** With a `refusal`, the input has not been applied, and the events make the saga stuck. */
export interface Ruling extends Decided {
  readonly refusal?: SkaldError;
}

/** The memory that a decision is taken in. */
export interface Room {
  /** Asked just before the decision begins. */
  isCrowded(): boolean;
  holds(sofar: SagaState): void;
}

/** A decision that adds more than this to its saga is accounted for before the next one begins. */
const smallGrowthBytes = 16 * 1024;

/** A part of a decision begins no further step after this long. */
const partMs = 10;

class Part implements Pace {
  /** The step whose code ran last. */
  step: string | undefined;
  #began: number | undefined;

  /** The watchdog may run a part again. */
  begin(): this {
    this.step = undefined;
    this.#began = undefined;
    return this;
  }

  mayRun(step: string): boolean {
    const now = performance.now();
    this.#began ??= now;
    if (now - this.#began > partMs) return false;
    this.step = step;
    return true;
  }
}

const nothing = (): void => {};
const noCode: Pace = { mayRun: () => false };

export class Decider {
  readonly #watchdog: Watchdog;
  readonly #probation: Probation;
  readonly #schemaTimeoutMs: number;
  #lastLong = Promise.resolve();

  constructor({ log, entries }: PartitionStore, timings: Timings) {
    this.#watchdog = watchdogOf(timings);
    this.#probation = new Probation(log, (key) => entries.get(key)?.ended === false, timings.probationMs);
    this.#schemaTimeoutMs = timings.schemaTimeoutMs;
  }

  /** Throws a `SkaldError` to refuse the input. Gives nothing, and has done nothing, if the room is crowded. */
  decide(
    key: string,
    rules: Rules,
    state: SagaState,
    input: SagaInput,
    room: Room,
  ): Ruling | Promise<Ruling | undefined> {
    if (input.type === "letterSent") return decide(rules, state, input, Date.now());
    // Its schema may be what ran away. The participant repeats the reply once the saga goes on.
    if (input.type === "replied" && state.halt?.code === "runaway") return { state, events: [] };
    if (this.#probation.convicts(key)) return halt(rules, state, input, "the saga's code keeps bringing engines down");
    if (!this.#probation.covers(key, state, input)) return this.#watched(rules, state, input, room);
    return this.#probation.run(key, () => this.#watched(rules, state, input, room));
  }

  async #watched(rules: Rules, state: SagaState, input: SagaInput, room: Room): Promise<Ruling | undefined> {
    const part = new Part();
    let admitted: SagaInput | Promise<SagaInput> | undefined;
    let decided: Decided | undefined;
    // All parts share one time, since a record of the journal has only one.
    let now = 0;
    const first = (): Decided | undefined => {
      if (!admitted && room.isCrowded()) return undefined;
      admitted ??= admit(rules.definition, state, input);
      now = Date.now();
      return admitted instanceof Promise ? undefined : decide(rules, state, admitted, now, part.begin());
    };
    const isLarge = (result: Decided | undefined): boolean =>
      !!result && result.state.bytes - state.bytes > smallGrowthBytes;
    const label = rules.definition?.label;
    try {
      decided = await this.#watchdog.run(first, isLarge, label);
      if (!admitted) return undefined;
      if (!decided) {
        admitted = await within(admitted as Promise<SagaInput>, this.#schemaTimeoutMs, schemaTooSlow);
        decided = (await this.#watchdog.run(first, isLarge, label)) as Decided;
      }
      if (!decided.unfinished) return decided;
      room.holds(decided.state);
      return await this.#inTurn(async () => {
        let sofar = decided as Decided;
        while (sofar.unfinished) {
          // Without a label: behind that of looping sagas, it would hold up every other long decision.
          sofar = await this.#watchdog.run(() => decideMore(rules, sofar, now, part.begin()), isLarge);
          decided = sofar;
          room.holds(sofar.state);
        }
        return restamped(state, sofar, Date.now());
      });
    } catch (error) {
      if (!(error instanceof Runaway)) throw error;
      const { step } = part;
      if (step === undefined) {
        const code = admitted && input.type === "start" ? "the key of the saga's queue" : "a schema";
        const problem = `${code} ${error.message}`;
        // The sender of a payload is told, as it is when a schema throws.
        if (input.type === "signal" || input.type === "resolve") throw new SkaldError("invalid", problem);
        return halt(rules, state, input, problem);
      }
      const sofar = decided ?? decide(rules, state, admitted as SagaInput, now, noCode);
      const message = `the saga's code at ${step} ${error.message}`;
      const halted = decide(rules, sofar.state, { type: "ranAway", step, message }, now);
      return { events: sofar.events.concat(halted.events), state: halted.state };
    }
  }

  /** Long decisions go on one at a time, since each may grow to the limit of a saga's size. */
  #inTurn(finish: () => Promise<Decided>): Promise<Decided> {
    const finished = this.#lastLong.then(finish);
    this.#lastLong = finished.then(nothing, nothing);
    return finished;
  }
}

/** A step's time must not run while its decision is still being taken, or waits for its turn. */
function restamped(before: SagaState, decided: Decided, at: number): Decided {
  const events = decided.events.map((event) => {
    if (event.type !== "stepStarted" || event.kind !== "sleep" || typeof event.input !== "string")
      return { ...event, at };
    // A sleep until a date keeps its date.
    return { ...event, at, limitMs: Math.max(0, Date.parse(event.input) - at) };
  });
  return { events, state: evolve(before, events) };
}

/** Makes the saga stuck in place of applying the input. */
function halt(rules: Rules, state: SagaState, input: SagaInput, message: string): Ruling {
  // The code of a version that the saga does not have yet must not stop it.
  if (state.runId === "" || input.type === "migrate") throw new SkaldError("invalid", message);
  const step = input.type === "replied" ? taskAwaiting(state, input.key, input.op)?.step : undefined;
  const halted = decide(rules, state, { type: "ranAway", step, message }, Date.now(), noCode);
  // Only a saga that was stuck already has no events, and then a repeat of the request would fare no better.
  const refusal = new SkaldError(halted.events.length > 0 ? "unavailable" : "invalid", message);
  return { events: halted.events, state: halted.state, refusal };
}

/** An asynchronous schema holds up the saga's whole mailbox. */
function schemaTooSlow(timeoutMs: number): SkaldError {
  return new SkaldError("unavailable", `a schema gave no result within ${timeoutMs / 1000}s`);
}
