import type { SagaDefinition } from "./definition.js";
import { copyState, type DraftState } from "./drafts.js";
import type { EventBody, SagaEvent } from "./events.js";
import { fold } from "./evolve.js";
import type { DeadLetter, Failure, LetterCause } from "./protocol.js";
import type { Reason } from "./reasons.js";
import type { SagaState, Task } from "./state.js";
import { findByStep } from "./step-index.js";

/** The times for steps that set none. */
export interface Limits {
  readonly stepTimeoutMs: number;
  readonly retryForMs: number;
}

export const defaultLimits: Limits = { stepTimeoutMs: 2 * 60_000, retryForMs: 24 * 3_600_000 };

export interface Rules extends Limits {
  /** The definition that the saga started under, or is to start under. Absent if it is not loaded. */
  readonly definition: SagaDefinition | undefined;
}

/** The events of one decision so far, and the state that they lead to. */
export class Decision {
  readonly rules: Rules;
  readonly now: number;
  readonly events: SagaEvent[] = [];
  /** Copied at the first event, and changed in place from then on. */
  state: SagaState;
  /** Its pace has cut the walk short, and `decideMore` must go on with it. */
  unfinished = false;

  constructor(rules: Rules, state: SagaState, now: number) {
    this.rules = rules;
    this.state = state;
    this.now = now;
  }

  emit(body: EventBody): void {
    const event = body as SagaEvent;
    event.at = this.now;
    if (this.events.push(event) === 1) this.state = copyState(this.state);
    fold(this.state as DraftState, event);
  }

  task(step: string): Task | undefined {
    return findByStep(this.state.tasks, step);
  }

  raiseLetter(step: string, cause: LetterCause, next: DeadLetter["next"], { message, code }: Reason): void {
    this.emit({ type: "letterRaised", step, cause, next, message, reasonCode: code });
  }

  getStuck(step: string, cause: LetterCause, reason: Reason): void {
    this.emit({ type: "stepStuck", step, cause, message: reason.message, reasonCode: reason.code });
    this.raiseLetter(step, cause, "operator", reason);
  }

  halt(step: string, code: "tooLarge" | "threw" | "crashed" | "runaway" | "definition", message: string): void {
    this.emit({ type: "halted", step, cause: code === "definition" ? code : "error", message, reasonCode: code });
    this.raiseLetter(step, "error", "operator", { message, code });
  }

  resume(): void {
    if (this.state.halt) this.emit({ type: "resumed" });
  }

  /** Code that threw on the way forward does not stand in the way back. */
  compensate({ step, code, data }: Failure): void {
    this.resume();
    this.emit({ type: "compensationStarted", step, code, data });
  }
}
