// What others may see of a saga's state.

import { delayOf, startAtOf } from "./delayed-start.js";
import type { SagaEvent } from "./events.js";
import type { Payload } from "./payload.js";
import type { Effect } from "./pending.js";
import type { Answer, HistoryLine, Status } from "./protocol.js";
import { forCallers, type Reason, reasonOf } from "./reasons.js";
import { presentTask, type SagaState, statusOf } from "./state.js";
import { findByStep } from "./step-index.js";

const erasedParts: Answer["omitted"] = ["exposed", "output", "failure.data"];

export function answerOf(state: SagaState): Answer {
  const { saga, id, version, ref, startedAt, end, failure, halt } = state;
  const task = end ? undefined : presentTask(state);
  const reason = whyStuck(state);
  let exposed: Record<string, Payload> | undefined;
  for (const { step, exposed: data } of state.tasks) {
    if (data === undefined) continue;
    exposed ??= {};
    exposed[step] = data;
  }
  return {
    saga,
    id,
    version,
    status: statusOf(state),
    ref,
    startedAt,
    endedAt: end?.at,
    step: halt?.step ?? task?.step,
    reason: reason && forCallers(reason),
    reasonCode: reason?.code,
    output: end?.output,
    failure,
    exposed,
    ...(delayOf(state) && { startAt: startAtOf(state) }),
    ...(end?.erasedAt !== undefined && { erasedAt: end.erasedAt, omitted: erasedParts }),
  } as Answer;
}

/** The answer for operators and tests, whose reason has what was thrown. */
export function fullAnswerOf(state: SagaState): Answer {
  return { ...answerOf(state), reason: whyStuck(state)?.message } as Answer;
}

function whyStuck(state: SagaState): Reason | undefined {
  return state.end ? undefined : (state.halt ?? presentTask(state)?.stuck);
}

export function historyOf(events: readonly SagaEvent[]): HistoryLine[] {
  return events.map((event) => ({
    at: event.at,
    type: event.type,
    ...("step" in event && event.step !== undefined && { step: event.step }),
    ...("code" in event && { code: event.code }),
    ...("message" in event && { code: reasonOf(event).code }),
  }));
}

/** Whether a caller who waits has its answer: the saga is ended or stuck, or the step `until` has finished. */
export function hasArrived(state: SagaState, until: string | undefined): boolean {
  return !!state.end || statusOf(state) === "stuck" || (until !== undefined && hasFinished(state, until));
}

/** The same, told from an answer. */
export function endsWait({ status, reached }: Answer<unknown>): boolean {
  return reached === true || (status !== "running" && status !== "compensating");
}

/** Whether the saga has gone on from this step. That stays true if it fails later. */
export function hasFinished(state: SagaState, step: string): boolean {
  const { phase, wasDone } = findByStep(state.tasks, step) ?? {};
  const refused = phase === "rejected" || phase === "fenced";
  return wasDone || phase === "skipped" || (refused && state.failure?.step !== step);
}

/** Enough to list a saga and to know when to wake it, without reading its journal. */
export interface Summary {
  readonly status: Status;
  /** Where it is, or for a compensated saga where it failed. Empty for a completed one. */
  readonly step: string;
  /** When it last made progress, got stuck or ended. */
  readonly since: number;
  /** Whether it waits on purpose: for a signal, a sleep or a command that finishes later. */
  readonly planned: boolean;
  /** When it next needs an actor: 0 if it has something to send, Infinity if never. */
  readonly wakeAt: number;
}

export function summaryOf(state: SagaState, effects: readonly Effect[]): Summary {
  let wakeAt = Infinity;
  let oldest: { step: string; since: number } | undefined;
  for (const effect of effects) {
    wakeAt = Math.min(wakeAt, effect.type === "timer" ? effect.dueAt : 0);
    if (effect.type === "send" && !effect.task.deferred && !(oldest && oldest.since <= effect.task.since))
      oldest = effect.task;
  }
  const status = statusOf(state);
  const { end, halt, failure } = state;
  if (end) return { status, step: failure?.step ?? "", since: end.at, planned: false, wakeAt };
  if (halt) return { status, step: halt.step, since: halt.at, planned: false, wakeAt };
  const task = presentTask(state);
  if (task?.stuck) return { status, step: task.step, since: task.stuck.at, planned: false, wakeAt };
  const { step, since } = oldest ?? task ?? { step: "", since: state.startedAt };
  return { status, step, since, planned: !oldest, wakeAt };
}

/** No progress for `warnAfterMs`, though not stuck yet. A planned wait does not count. */
export function isStalled(
  summary: Pick<Summary, "status" | "since" | "planned">,
  now: number,
  warnAfterMs: number,
): boolean {
  const moving = summary.status === "running" || summary.status === "compensating";
  return moving && !summary.planned && now - summary.since >= warnAfterMs;
}
