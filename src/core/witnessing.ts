// Whose database could show that a saga got further than its journal says, after the broker has lost that journal's end.
import { commandName } from "./contract.js";
import { type CommandStep, findStep, type Node, pathOf, type SagaDefinition } from "./definition.js";
import { hasFallback } from "./fallbacks.js";
import type { SagaState } from "./state.js";
import { findByStep } from "./step-index.js";

/** The commands whose databases must be heard before a saga that was taken over may send one, or end. */
export function witnessesOf(definition: SagaDefinition, { failure, tasks }: SagaState): string[] {
  if (tasks.some(({ kind, phase }) => isIrreversible(kind) && phase === "done")) return [];
  // From here on the part that is lost may have taken another way, with a signal or an answer that this one lacks.
  const fork = tasks.findIndex(({ kind, phase }) => kind === "wait" || (kind === "check" && phase === "skipped"));
  if (!failure) {
    // In the part that is lost, the saga may have turned back, or have paid at another pivot than it now comes to.
    const undoable = tasks.flatMap(({ kind, command }) => (kind === "compensable" && command) || []);
    const skipped = fork < 0 ? [] : tasks.slice(fork).filter(({ phase }) => phase === "skipped");
    const mayDiffer = fork >= 0 && [...definition.paths.values()].some(({ kind, when }) => kind === "pivot" && when);
    const pivots = commandsOf(
      "pivot",
      mayDiffer ? definition.steps : skipped.map(({ step }) => findStep(definition, step)),
    );
    return [...new Set([...undoable, ...commandsOf("undoOnly", definition.steps), ...pivots])];
  }
  // It may have gone on and paid, unless a participant has barred the way for good.
  const { phase, command } = findByStep(tasks, failure.step) ?? {};
  const refused = command && (phase === "rejected" || phase === "fenced") && !hasFallback(definition, failure.step);
  const barred = refused && (fork < 0 || !hasWayAround(definition, failure.step));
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
    // Any of the alternatives may be the one that took effect.
    if (node.kind === "firstOf") for (const alternative of node.steps) yield* upToNoReturn([alternative]);
    else if ("steps" in node) yield* upToNoReturn(node.steps);
    if (!("command" in node) || node.kind === "check") continue;
    yield commandName(node.command);
    if (isIrreversible(node.kind) && !node.when) return;
  }
}
