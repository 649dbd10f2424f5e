// A saga can be accepted now and begin later. The wait is a sleep before its queue and its own steps.

import type { Decision } from "./decision.js";
import { type Duration, toMs } from "./duration.js";
import { SkaldError } from "./errors.js";
import { type Instant, isoOf, toTime } from "./instant.js";
import { samePayload } from "./payload.js";
import type { SagaState, Task } from "./state.js";

/** No step of a definition can have this name. */
export const startStep = "(start)";

/** When a saga begins. With neither, it begins at once. */
export interface StartTime {
  /** Begin at this date, or at once if it has passed. */
  readonly startAt?: Instant;
  /** Begin this long after the start is first accepted. */
  readonly delay?: Duration;
}

export const startTimeOptions = { startAt: true, delay: true } as const;

/** The input of the sleep's task, and fields of a start on the wire. */
export type Delay = { readonly startAt: string } | { readonly delay: number };

/** Null counts as absent, as it does everywhere on the wire. */
export function readDelay({ startAt, delay }: StartTime): Delay | undefined {
  if (startAt === undefined || startAt === null) {
    const ms = toMs(delay ?? 0, "delay");
    return ms > 0 ? { delay: ms } : undefined;
  }
  if (delay !== undefined && delay !== null) throw new SkaldError("invalid", "give startAt or delay, not both");
  return { startAt: isoOf(toTime(startAt, "startAt")) };
}

export function delayStart(decision: Decision, delay: Delay): void {
  const limitMs = "delay" in delay ? delay.delay : Math.max(0, Date.parse(delay.startAt) - decision.now);
  decision.emit({ type: "stepStarted", step: startStep, kind: "sleep", limitMs, input: delay });
  if (limitMs === 0) decision.emit({ type: "stepDone", step: startStep });
}

export function delayOf({ tasks: [first] }: SagaState): Task | undefined {
  return first?.step === startStep ? first : undefined;
}

export function isDelayed(state: SagaState): boolean {
  return delayOf(state)?.phase === "running" && !state.end;
}

/** When a delayed saga is due, or was. */
export function startAtOf(state: SagaState): number | undefined {
  const task = delayOf(state);
  return task && task.startedAt + task.limitMs;
}

/** When it really began, which is later than it was due if no engine ran then. */
export function beganAt(state: SagaState): number {
  return delayOf(state)?.since ?? state.startedAt;
}

/** How far the delay moves the saga's deadline. A halt within it has moved the deadline already. */
export function delayedMs(state: SagaState): number {
  if (!delayOf(state)) return 0;
  const began = beganAt(state);
  const halts = state.halts?.filter(({ from }) => from < began) ?? [];
  return halts.reduce((rest, { from, to }) => rest - (to - from), began - state.startedAt);
}

/** A caller who asks for another time must not believe that the saga has been moved. */
export function requireSameDelay(state: SagaState, delay: Delay | undefined): void {
  const task = delayOf(state);
  if (task ? samePayload(task.input, delay ?? null) : !delay) return;
  const time = task ? `for ${isoOf(startAtOf(state) as number)}` : "with no delay";
  throw new SkaldError(
    "conflict",
    `saga ${state.saga} was already started under this id, ${time}: to move it, cancel it and use a new id`,
  );
}
