// The alternatives of a `firstOf`. One is given up only once it is known to have had no effect, and never will.
import { type CommandStep, findStep, pathOf, type SagaDefinition } from "./definition.js";
import type { Failure } from "./protocol.js";
import type { Task } from "./state.js";

/** Whether another alternative stands behind this step. */
export function hasFallback(definition: SagaDefinition, step: string): boolean {
  if (!step.includes(".")) return false;
  const path = pathOf(step);
  const group = definition.paths.get(path.slice(0, path.lastIndexOf(".")));
  return group?.kind === "firstOf" && group.steps.at(-1) !== definition.paths.get(path);
}

/** Whether the task is being settled so that the next alternative can be tried. The saga is still going forward. */
export function settlesForFallback({ phase, settleCode }: Task): boolean {
  return phase === "settling" && settleCode === "fallback";
}

/** Whether the saga goes on to the next alternative if this task has had no effect. A cancel or the deadline rules that out. */
export function fallsBack(definition: SagaDefinition, task: Task, rejection?: string): boolean {
  if (!hasFallback(definition, task.step) || (task.phase === "settling" && !settlesForFallback(task))) return false;
  return rejection === undefined || !(findStep(definition, task.step) as CommandStep).final?.includes(rejection);
}

/** What the saga fails with if nothing is tried after this task, which has had no effect. */
export function failureOf({ step, rejection, settleCode, kind }: Task): Failure {
  if (rejection) return { step, ...rejection };
  if (settleCode === "fallback" || kind === "check") return { step, code: "timedOut" };
  return { step, code: settleCode ?? "cancelled" };
}
