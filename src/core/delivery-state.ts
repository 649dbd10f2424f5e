// Where one op stands on its way to a verdict. delivery.ts has the rules.
import type { CauseCode } from "./causes.js";
import type { Draft } from "./drafts.js";
import type { Op } from "./protocol.js";
import type { Task } from "./state.js";

export type Stage =
  /** It waits for its turn to be sent. */
  | "queued"
  /** An attempt is on its way, and counts as lost at `nextAt`. */
  | "sent"
  /** The last attempt failed, and the next is due at `nextAt`. */
  | "backingOff"
  /** The participant answered `pending`, and is asked again at `nextAt`. */
  | "polling"
  /** The saga has been told of a verdict, or that the time is up. Should it not act on that, the op goes on at `nextAt`. */
  | "reported"
  /** An operator has paused its saga or its command. Nothing is sent and no time runs, but replies are taken. */
  | "paused";

/** Time that Skald itself lost is not held against a participant. */
export type Standing =
  /** Nothing has been sent yet. The op's time runs all the same. */
  | "untried"
  | "tried"
  /** Skald was away, or behind with its timers. The op's time cannot be up until one more attempt has had its chance, or has queued until `owedUntil`. */
  | "owedAnAttempt";

export interface Delivery {
  readonly step: string;
  readonly key: string;
  readonly op: Op;
  /** Where attempts go, for the wording of errors. */
  readonly address: string;
  readonly since: number;
  readonly limitMs: number;
  readonly halts: Task["halts"];
  /** How long it has stood still in pauses that have ended. */
  readonly pausedMs: number;
  /** How long one attempt may stay silent. */
  readonly attemptMs: number;
  readonly cappedBackoff: boolean;
  readonly stage: Stage;
  readonly standing: Standing;
  readonly attempts: number;
  readonly nextAt: number;
  /** The first attempt, or one that was owed, has until then, even past its limit. */
  readonly graceUntil: number;
  /** An attempt that is owed waits for its turn until then: the op's whole time again, from when the debt arose. */
  readonly owedUntil: number;
  /** Late timers earn one attempt and no more, or an overloaded engine would never time anything out. */
  readonly excusedLateness: boolean;
  /** When the op counts as stalled. Infinity once that has been said, or while it is pending on purpose. */
  readonly warnAt: number;
  /** Whether the participant has answered `pending` to this run. */
  readonly deferred: boolean;
  readonly lastError: { readonly message: string; readonly code?: CauseCode; readonly at: number } | undefined;
  /** How many errors the saga has been told of. */
  readonly errorsRecorded: number;
}

/** A copy in another stage, for the moves that every op makes. A spread of so many fields is much slower. */
export function movedTo(stage: Stage, nextAt: number, from: Delivery): Draft<Delivery> {
  return {
    step: from.step,
    key: from.key,
    op: from.op,
    address: from.address,
    since: from.since,
    limitMs: from.limitMs,
    halts: from.halts,
    pausedMs: from.pausedMs,
    attemptMs: from.attemptMs,
    cappedBackoff: from.cappedBackoff,
    stage,
    standing: from.standing,
    attempts: from.attempts,
    nextAt,
    graceUntil: from.graceUntil,
    owedUntil: from.owedUntil,
    excusedLateness: from.excusedLateness,
    warnAt: from.warnAt,
    deferred: from.deferred,
    lastError: from.lastError,
    errorsRecorded: from.errorsRecorded,
  };
}
