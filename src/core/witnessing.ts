// Whose database could show that a saga got further than its journal says, after the broker has lost that journal's end.
import type { Node, SagaDefinition } from "./definition.js";
import { hasFallback } from "./fallbacks.js";
import { findByStep } from "./positions.js";
import type { SagaState } from "./state.js";

/** The participants to hear from before a saga that was taken over may send a command, or end. */
export function witnessesOf(definition: SagaDefinition, { failure, tasks }: SagaState): string[] {
  if (tasks.some(({ kind, phase }) => isIrreversible(kind) && phase === "done")) return [];
  if (!failure) {
    // In the part that is lost, the saga may have turned back.
    const undoable = tasks.filter(({ kind }) => kind === "compensable" || kind === "undoOnly");
    return [...new Set(undoable.flatMap(({ command }) => command?.split(".", 1) ?? []))];
  }
  // It may have gone on and paid, unless a participant has barred the way for good.
  const { phase, command } = findByStep(tasks, failure.step) ?? {};
  const barred = command && (phase === "rejected" || phase === "fenced") && !hasFallback(definition, failure.step);
  return barred ? [] : [...new Set(upToNoReturn(definition.steps))];
}

function isIrreversible(kind: string | undefined): boolean {
  return kind === "pivot" || kind === "retryable";
}

function* upToNoReturn(nodes: readonly Node[]): Generator<string> {
  for (const node of nodes) {
    // Any of the alternatives may be the one that took effect.
    if (node.kind === "firstOf") for (const alternative of node.steps) yield* upToNoReturn([alternative]);
    else if ("steps" in node) yield* upToNoReturn(node.steps);
    if (!("command" in node) || node.kind === "check") continue;
    yield node.command.participant;
    if (isIrreversible(node.kind) && !node.when) return;
  }
}
