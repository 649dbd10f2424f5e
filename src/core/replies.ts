// What a participant's answer means, by the kind of step and the op.

import type { Decision } from "./decision.js";
import { cannotFail, findStep, type SagaDefinition } from "./definition.js";
import { failureOf, fallsBack } from "./fallbacks.js";
import type { Failed, Replied } from "./inputs.js";
import type { Parsing } from "./kept.js";
import type { LetterCause, Verdict } from "./protocol.js";
import type { Reason } from "./reasons.js";
import { opOf, type Task, taskAwaiting } from "./state.js";

/** Retries must not grow a journal without end. */
export const maxErrorsPerOp = 4;

export function onReply(decision: Decision, definition: SagaDefinition, input: Replied): void {
  const { key, op, reply, parsing } = input;
  const task = taskAwaiting(decision.state, key, op);
  if (!task) return;
  if (reply.outcome !== "pending") applyVerdict(decision, definition, task, reply, parsing);
  else if (task.phase === "running" && !task.deferred) decision.emit({ type: "stepDeferred", step: task.step });
}

export function applyVerdict(
  decision: Decision,
  definition: SagaDefinition,
  task: Task,
  verdict: Verdict,
  parsing?: Parsing,
): void {
  const { step, kind, phase } = task;
  if (verdict.outcome === "done") {
    decision.emit(
      phase === "undoing" ? { type: "stepUndone", step } : { type: "stepDone", step, output: verdict.output, parsing },
    );
  } else if (verdict.outcome === "fenced" && phase === "settling") {
    giveUp(decision, definition, task);
  } else if (verdict.outcome === "fenced") {
    getStuckOnce(decision, task, "error", {
      code: "fenced",
      message: `${task.command} answered fenced to ${opOf(task)}, which only a settle may get`,
    });
  } else if (phase === "undoing" || (cannotFail(kind) && !fallsBack(definition, task))) {
    getStuckOnce(decision, task, "rejected", {
      code: "rejected",
      message: `${task.command} rejected ${opOf(task)} with ${verdict.code}, but it must succeed`,
    });
  } else {
    const { code, data } = verdict;
    const node = findStep(definition, step);
    decision.emit({ type: "stepRejected", step, code, data, parsing });
    const accepted = node && "accept" in node && node.accept?.includes(code);
    if (!accepted && !fallsBack(definition, task, code)) decision.compensate({ step, code, data });
  }
}

/** The task never ran, and never will. */
export function giveUp(decision: Decision, definition: SagaDefinition, task: Task): void {
  decision.emit({ type: "stepFenced", step: task.step });
  if (!fallsBack(definition, task)) decision.compensate(failureOf(task));
}

function getStuckOnce(decision: Decision, task: Task, cause: LetterCause, reason: Reason): void {
  if (!task.stuck) decision.getStuck(task.step, stuckCause(task, cause), reason);
}

/** Whatever keeps an undo or a settle from its end is reported as that op's failure. */
export function stuckCause(task: Task, otherwise: LetterCause): LetterCause {
  if (task.phase === "undoing" || task.kind === "undoOnly") return "undoFailed";
  return task.phase === "settling" ? "settleFailed" : otherwise;
}

export function onAttemptFailed(
  decision: Decision,
  { key, op, attempt, message, code = "failed", final }: Failed,
): void {
  const task = taskAwaiting(decision.state, key, op);
  if (!task || task.stuck) return;
  if (final) {
    const ownWords = `${task.command} can give no verdict on ${opOf(task)}, however often it is asked`;
    getStuckOnce(decision, task, "error", { code, message: `${ownWords}: ${message}` });
  } else if (message !== task.lastError?.message && (task.lastError?.count ?? 0) < maxErrorsPerOp) {
    decision.emit({ type: "attemptFailed", step: task.step, attempt, message, reasonCode: code });
  }
}
