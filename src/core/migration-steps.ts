// Whether the steps that a saga has reached are the same in another version. The old one's outline is all it needs.
import { commandName } from "./contract.js";
import {
  findStep,
  hasItemKeys,
  itemPrefix,
  type Node,
  type Outline,
  pathOf,
  type SagaDefinition,
  type Step,
} from "./definition.js";
import { settlesForFallback } from "./fallbacks.js";
import type { SagaState, Task } from "./state.js";
import { findByStep } from "./step-index.js";

type Shape = Outline | Node;

/** The first difference, in words that follow "version 2". They have no item's key, so sagas that are alike share them. */
export function stepsDiffer(state: SagaState, outline: readonly Outline[], target: SagaDefinition): string | undefined {
  for (const difference of new Comparison(state).sequence(outline, target.steps, "")) return difference;
  const unused = state.signals.find(
    ({ step }) => findStep(target, step)?.kind !== "wait" || !hasItemKeys(target, step),
  );
  return unused && `does not wait for ${pathOf(unused.step)}, whose signal has come already`;
}

class Comparison {
  readonly #state: SagaState;

  constructor(state: SagaState) {
    this.#state = state;
  }

  /** Up to the last step that has begun, both must have the same steps in the same order. What follows is free. */
  *sequence(allOld: readonly Outline[], allNew: readonly Node[], prefix: string): Generator<string> {
    const { committed, failure } = this.#state;
    const [old, next] = [allOld.filter(goesForward), allNew.filter(goesForward)];
    // They stand for work from before the saga began, so they count as reached for as long as they can run.
    if (!committed && undoOnlyIn(allOld) !== undoOnlyIn(allNew)) {
      yield `has other undo-only steps${prefix && ` in ${pathOf(prefix.slice(0, -1))}`}`;
    }
    const reached = old.findLastIndex((node) => this.#hasBegun(node, prefix)) + 1;
    yield* this.#inOrder(old.slice(0, reached), next, prefix);
    const [last, added] = [old.at(-1), next[old.length]];
    if (prefix && !failure && added && (!last || this.#isOver(last, prefix))) {
      yield `adds ${nameOf(added, prefix)} to a part that the saga has finished`;
    }
  }

  *#inOrder(reached: readonly Outline[], next: readonly Node[], prefix: string): Generator<string> {
    for (const [index, old] of reached.entries()) {
      const node = next[index];
      if (node && isNamedAlike(old, node)) yield* this.#node(old, node, prefix);
      else if (!node || !next.some((other) => isNamedAlike(old, other))) {
        yield `lacks ${nameOf(old, prefix)} where the saga has begun it`;
      } else yield `has ${nameOf(node, prefix)} before ${nameOf(old, prefix)}, which the saga has begun`;
    }
  }

  *#node(old: Outline, node: Node, prefix: string): Generator<string> {
    if (node.kind === "parallel") return yield* this.#members(old, node.steps, prefix);
    const step = prefix + node.name;
    const path = pathOf(step);
    const task = this.#task(step);
    if (!task) return;
    if (old.kind !== node.kind) yield `makes ${path} a ${node.kind} step, and the saga began it as a ${old.kind} step`;
    const command = "command" in node ? commandName(node.command) : undefined;
    if (old.command !== command) yield `sends ${command} at ${path}, and the saga has ${old.command} there`;
    const inner = old.steps ?? [];
    if (task.phase === "skipped" && !task.kind) {
      if (!node.when && !(node.kind === "wait" && node.optional)) yield `always runs ${path}, which the saga skipped`;
    } else if (node.kind === "saga") yield* this.sequence(inner, node.steps, `${step}.`);
    else if (node.kind === "firstOf") yield* this.#alternatives(inner, node.steps, task);
    else if (node.kind === "each") {
      for (const key of task.keys ?? []) yield* this.sequence(inner, node.steps, itemPrefix(step, key));
    } else if (!this.#state.failure && !this.#isAlternative(prefix) && !goesOnFrom(node, task)) {
      yield `needs a result of ${path}, and the saga went on without one`;
    }
  }

  /** A group starts as a whole, so a member that is added would be overdue. */
  *#members({ steps: old = [] }: Outline, next: readonly Node[], prefix: string): Generator<string> {
    const added = next.find((node) => !old.some((member) => isNamedAlike(member, node)));
    if (added) yield `adds ${nameOf(added, prefix)} to a parallel group that the saga has begun`;
    yield* this.#inOrder(old, next, prefix);
    if (next.length > old.length) yield `splits the parallel group of ${nameOf(next[0] as Node, prefix)}`;
  }

  *#alternatives(old: readonly Outline[], next: readonly Node[], group: Task): Generator<string> {
    const prefix = `${group.step}.`;
    const tried = old.filter((node) => this.#hasBegun(node, prefix));
    yield* this.#inOrder(tried, next, prefix);
    const last = this.#task(prefix + tried.at(-1)?.name);
    const isLeaving = last && (settlesForFallback(last) || ["rejected", "fenced", "skipped"].includes(last.phase));
    if (group.phase === "running" && isLeaving && next.length <= tried.length) {
      yield `has no alternative after ${pathOf(last.step)}, which the saga is giving up`;
    }
  }

  #task(step: string): Task | undefined {
    return findByStep(this.#state.tasks, step);
  }

  #isAlternative(prefix: string): boolean {
    return this.#task(prefix.slice(0, -1))?.kind === "firstOf";
  }

  #hasBegun({ name, steps = [] }: Outline, prefix: string): boolean {
    return name === undefined ? steps.some((member) => this.#hasBegun(member, prefix)) : !!this.#task(prefix + name);
  }

  #isOver({ name, steps = [] }: Outline, prefix: string): boolean {
    if (name === undefined) return steps.every((member) => this.#isOver(member, prefix));
    const phase = this.#task(prefix + name)?.phase;
    return phase !== undefined && phase !== "running" && phase !== "settling";
  }
}

/** Whether the step lets a saga go on from what became of the task. Later code is written to expect nothing else. */
function goesOnFrom(step: Step, { phase, rejection }: Task): boolean {
  if (phase === "skipped") return step.kind === "wait" && (step.optional || !!step.when);
  return !rejection || ("accept" in step && !!step.accept?.includes(rejection.code));
}

function goesForward({ kind }: Shape): boolean {
  return kind !== "undoOnly";
}

function undoOnlyIn(nodes: readonly Shape[]): string {
  const commandOf = (node: Shape): unknown =>
    "command" in node && (typeof node.command === "object" ? commandName(node.command) : node.command);
  return nodes.flatMap((node) => (node.kind === "undoOnly" ? `${node.name} ${commandOf(node)}` : [])).join();
}

/** A parallel group has no name, and is known by a member. */
function isNamedAlike(old: Outline, node: Node): boolean {
  if (node.kind !== "parallel") return old.name === node.name;
  return old.kind === "parallel" && node.steps.some((member) => old.steps?.some((it) => isNamedAlike(it, member)));
}

function nameOf(node: Shape, prefix: string): string {
  return node.kind === "parallel" ? nameOf(node.steps?.[0] as Shape, prefix) : pathOf(prefix + node.name);
}
