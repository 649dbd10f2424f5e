// What callers and operators can do to a live saga: cancel, retry and resolve.

import type { Decision } from "./decision.js";
import type { SagaDefinition } from "./definition.js";
import { SkaldError } from "./errors.js";
import { hasFallback, settlesForFallback } from "./fallbacks.js";
import type { Cancel, Resolve, Retry } from "./inputs.js";
import { forCallers } from "./reasons.js";
import { cancelReceipt } from "./receipts.js";
import { applyVerdict, giveUp } from "./replies.js";
import { presentTask, type SagaState, statusOf, type Task } from "./state.js";
import { settleOrCompensate } from "./timeouts.js";

/** Whether a cancel would change anything. Throws `tooLate` if the saga can no longer be undone. */
export function mayCancel(state: SagaState): boolean {
  if (state.end?.status === "abandoned") {
    throw new SkaldError("tooLate", "the saga was abandoned, so it cannot be cancelled");
  }
  if (state.committed || state.end?.status === "completed") {
    const where = state.end ? "has completed" : "is past its point of no return";
    throw new SkaldError("tooLate", `the saga ${where}, so it cannot be cancelled`);
  }
  return !state.failure && !state.tasks.some((task) => task.phase === "settling" && !settlesForFallback(task));
}

export function recordCancel(decision: Decision, { by, reason, requestId }: Cancel): void {
  decision.emit({ type: "intervened", action: "cancel", by, reason, requestId, ...cancelReceipt(decision.state) });
}

export function onCancel(decision: Decision, definition: SagaDefinition, cancel: Cancel): void {
  const { state } = decision;
  recordCancel(decision, cancel);
  settleOrCompensate(decision, definition, state.halt?.step ?? (presentTask(state) as Task).step, "cancelled");
}

export function requireStuck(state: SagaState): void {
  const status = statusOf(state);
  if (status !== "stuck") throw new SkaldError(state.end ? "tooLate" : "conflict", `the saga is ${status}, not stuck`);
}

function stuckTasks(state: SagaState, step: string | undefined): Task[] {
  const stuck = state.tasks.filter((task) => task.stuck && (step === undefined || task.step === step));
  if (step !== undefined && stuck.length === 0 && state.halt?.step !== step) {
    throw new SkaldError("conflict", `step ${step} is not stuck`);
  }
  return stuck;
}

export function onRetry(decision: Decision, { step, by, reason, requestId }: Retry): void {
  const stuck = stuckTasks(decision.state, step);
  decision.emit({ type: "intervened", action: "retry", by, reason, step, requestId });
  decision.resume();
  for (const task of stuck) decision.emit({ type: "stepRetried", step: task.step });
}

/** The one task that a `resolve` is about. */
export function taskToResolve(state: SagaState, step: string | undefined): Task {
  requireStuck(state);
  const [task, ...others] = stuckTasks(state, step);
  if (!task)
    throw new SkaldError(
      "conflict",
      `no step awaits a verdict; mend the cause and retry: ${state.halt && forCallers(state.halt)}`,
    );
  if (others.length > 0) {
    throw new SkaldError("invalid", `${others.length + 1} steps are stuck: name one as step, such as ${task.step}`);
  }
  return task;
}

export function onResolve(decision: Decision, definition: SagaDefinition, input: Resolve): void {
  const { verdict, output, by, reason, requestId } = input;
  const task = taskToResolve(decision.state, input.step);
  const { step } = task;
  const undoing = decision.state.failure !== undefined;
  if (undoing !== (input.undoing ?? undoing)) {
    throw new SkaldError(
      "conflict",
      `the saga is ${undoing ? "now" : "not"} being undone, so this verdict on ${step} would mean the opposite`,
      "undoing",
    );
  }
  const mayFail = task.kind === "pivot" || (task.phase !== "undoing" && hasFallback(definition, step));
  if (verdict === "failed" && !mayFail) {
    const rule = "only a pivot can be resolved as failed, or the run of a step that has a fallback";
    throw new SkaldError("invalid", `${rule}, and ${step} is neither`);
  }
  decision.emit({ type: "intervened", action: "resolve", by, reason, step, requestId, verdict });
  if (verdict === "done") {
    applyVerdict(decision, definition, task, { outcome: "done", output }, input.parsing);
  } else giveUp(decision, definition, task);
}
