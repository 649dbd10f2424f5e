// Whose database could show that a saga got further than its journal says, after the broker has lost that journal's end.
import { commandName } from "./contract.js";
import { type CommandStep, findStep, type Node, pathOf, type SagaDefinition } from "./definition.js";
import type { SagaState } from "./state.js";
import { findByStep } from "./step-index.js";

/** The commands whose databases must be heard before a saga that was taken over may send one, or end. */
export function witnessesOf(definition: SagaDefinition, { failure, tasks }: SagaState): string[] {
  if (tasks.some(({ kind, phase }) => isIrreversible(kind) && phase === "done")) return [];
  if (!failure) {
    // In the part that is lost, the saga may have turned back, or have paid at another pivot than it now comes to.
    // Any `when` may have come out otherwise then, since saga code need not be deterministic.
    const undoable = tasks.flatMap(({ kind, command }) => (kind === "compensable" && command) || []);
    const skipped = tasks.flatMap(({ step, phase }) => (phase === "skipped" ? [findStep(definition, step)] : []));
    const mayDiffer = [...definition.paths.values()].some(({ kind, when }) => kind === "pivot" && when);
    const pivots = commandsOf("pivot", mayDiffer ? definition.steps : skipped);
    return [...new Set([...undoable, ...commandsOf("undoOnly", definition.steps), ...pivots])];
  }
  // It may have gone on and paid, unless a participant has barred the way for good.
  const { phase, command } = findByStep(tasks, failure.step) ?? {};
  const barred = command && (phase === "rejected" || phase === "fenced") && !hasWayAround(definition, failure.step);
  return barred ? [] : [...new Set(upToNoReturn(definition.steps))];
}

function commandsOf(kind: CommandStep["kind"], nodes: readonly (Node | undefined)[]): string[] {
  return nodes.flatMap((node) => {
    if (node && "steps" in node) return commandsOf(kind, node.steps);
    return node?.kind === kind ? commandName(node.command) : [];
  });
}

/** Whether a saga can get past this step without running it. */
function hasWayAround({ paths }: SagaDefinition, step: string): boolean {
  const names = pathOf(step).split(".");
  return names.some((_, index) => {
    const node = paths.get(names.slice(0, index + 1).join("."));
    return node?.when !== undefined || node?.kind === "firstOf" || node?.kind === "each";
  });
}

function isIrreversible(kind: string | undefined): boolean {
  return kind === "pivot" || kind === "retryable";
}

function* upToNoReturn(nodes: readonly Node[]): Generator<string> {
  for (const node of nodes) {
    // Any of these may be the only one that took effect.
    if (node.kind === "firstOf" || node.kind === "parallel") for (const step of node.steps) yield* upToNoReturn([step]);
    else if ("steps" in node) yield* upToNoReturn(node.steps);
    if (!("command" in node) || node.kind === "check") continue;
    yield commandName(node.command);
    if (isIrreversible(node.kind) && !node.when) return;
  }
}
