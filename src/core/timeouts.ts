// What happens when a step's time, or the saga's, is up.

import prettyMs from "pretty-ms";
import type { Decision } from "./decision.js";
import { type CommandStep, findStep, type SagaDefinition } from "./definition.js";
import { delayedMs, isDelayed } from "./delayed-start.js";
import type { SettleCode } from "./events.js";
import { hasFallback, settlesForFallback } from "./fallbacks.js";
import type { Expired } from "./inputs.js";
import type { Reason } from "./reasons.js";
import { stuckCause } from "./replies.js";
import { isOpen, opOf, presentTask, type SagaState, type Task } from "./state.js";
import { findByStep } from "./step-index.js";

/** The saga's own deadline, while it can still act: before the point of no return, on a saga that is going forward. */
export function activeDeadline(state: SagaState): number | undefined {
  if (state.deadlineAt === undefined || state.committed || state.end || state.halt || state.failure) return undefined;
  // It holds through an alternative's settle, stuck or not, or the next one could be tried long after it.
  const waits = (task: Task): boolean => (task.phase === "settling" || !!task.stuck) && !settlesForFallback(task);
  return isDelayed(state) || state.tasks.some(waits) ? undefined : state.deadlineAt + delayedMs(state);
}

export function onExpiry(decision: Decision, definition: SagaDefinition, input: Expired): void {
  const { step, lastError, lastCode } = input;
  const { state, now } = decision;
  if (state.halt) return;
  if (step === undefined) {
    if ((activeDeadline(state) ?? Infinity) > now) return;
    timeOut(decision, definition, presentTask(state) as Task, {
      code: "timedOut",
      message: "the saga's deadline passed",
    });
    return;
  }
  const task = decision.task(step);
  if (!task || !isOpen(task) || task.kind === "queue" || task.stuck || task.since + task.limitMs > now) return;
  const node = findStep(definition, step);
  const signal = findByStep(state.signals, step);
  // A walk takes signals, but may not get this far once a deploy has lowered the `concurrency` around the wait.
  if (signal) decision.emit({ type: "stepDone", step, output: signal.data, parsing: signal.parsing });
  else if (input.extendByMs) decision.emit({ type: "stepExtended", step, limitMs: task.limitMs + input.extendByMs });
  else if (task.kind === "sleep") decision.emit({ type: "stepDone", step });
  else if (node?.kind === "wait" && node.optional) decision.emit({ type: "stepSkipped", step });
  // It has no effect, so there is nothing to settle.
  else if (task.kind === "check" && hasFallback(definition, step)) decision.emit({ type: "stepSkipped", step });
  else {
    const error = lastError ?? task.lastError?.message;
    const missing = task.command ? `${task.command} gave no verdict on ${opOf(task)}` : `signal ${step} did not come`;
    const message = `${missing} within ${prettyMs(task.limitMs)}${error ? `: ${error}` : ""}`;
    const reason: Reason = {
      message,
      code: (lastError ? lastCode : task.lastError?.code) ?? (error ? "failed" : "timedOut"),
    };
    const reversible = !state.committed && !state.failure && task.phase === "running";
    if (task.phase === "running" && hasFallback(definition, step)) {
      decision.raiseLetter(step, "timedOut", "settling", reason);
      settle(decision, definition, step, "fallback");
    } else if (reversible) timeOut(decision, definition, task, reason);
    else decision.getStuck(step, stuckCause(task, "timedOut"), reason);
  }
}

function timeOut(decision: Decision, definition: SagaDefinition, task: Task, reason: Reason): void {
  decision.raiseLetter(task.step, "timedOut", task.kind === "pivot" ? "settling" : "compensating", reason);
  settleOrCompensate(decision, definition, task.step, "timedOut");
}

/** Compensates, unless the pivot is in flight: that may have landed, and only its participant can say. */
export function settleOrCompensate(
  decision: Decision,
  definition: SagaDefinition,
  step: string,
  code: "timedOut" | "cancelled",
): void {
  const pivot = decision.state.tasks.find((task) => task.kind === "pivot" && isOpen(task));
  if (pivot) settle(decision, definition, pivot.step, code);
  else decision.compensate({ step, code });
}

function settle(decision: Decision, definition: SagaDefinition, step: string, code: SettleCode): void {
  const limitMs = (findStep(definition, step) as CommandStep).retryForMs ?? decision.rules.retryForMs;
  decision.resume();
  decision.emit({ type: "settleStarted", step, code, limitMs });
}
