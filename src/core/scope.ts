import type { Decision } from "./decision.js";
import {
  type ChildStep,
  type EachStep,
  type FirstOfStep,
  itemPrefix,
  type Node,
  resultSchema,
  type SagaDefinition,
  type Step,
  type StepContext,
} from "./definition.js";
import { type Kept, restore } from "./kept.js";
import { type Copier, copiedUpTo, put } from "./lazy-copy.js";
import { valueAt } from "./paths.js";
import { clonePayload, type Payload } from "./payload.js";
import type { Failure } from "./protocol.js";
import { remake } from "./remaking.js";
import type { Schema } from "./schema.js";
import type { SagaState, Task } from "./state.js";

/** A sequence of steps and the data that they read: the saga itself, one item of an `each`, a `firstOf` or a child saga. */
export interface Scope {
  /** What stands before the names of this scope's steps. */
  readonly prefix: string;
  readonly nodes: readonly Node[];
  readonly id: string;
  readonly input: Kept;
  readonly schema: Schema;
  readonly item:
    | { readonly step: EachStep; readonly task: Task; readonly index: number; readonly place: Place }
    | undefined;
  /** The place of its `each` or `firstOf`, whose earlier results it can read too. */
  readonly outer: Place | undefined;
}

/** Where a step stands. The members of a parallel group share one place, so none of them sees another. */
export interface Place {
  readonly scope: Scope;
  readonly index: number;
}

export function rootScope({ steps, input: schema }: SagaDefinition, { id, input, parsing }: SagaState): Scope {
  return { prefix: "", nodes: steps, id, input: { value: input, parsing }, schema, item: undefined, outer: undefined };
}

export function itemScope(place: Place, step: EachStep, task: Task, index: number): Scope {
  const { id, input, schema } = place.scope;
  const prefix = itemPrefix(task.step, task.keys?.[index] as string);
  return { prefix, nodes: step.steps, id, input, schema, item: { step, task, index, place }, outer: place };
}

export function alternativesScope(place: Place, step: FirstOfStep, task: Task): Scope {
  const { id, input, schema, item } = place.scope;
  return { prefix: `${task.step}.`, nodes: step.steps, id, input, schema, item, outer: place };
}

/** A child has an id of its own, so that two children of one saga do not name the same order. */
export function childScope(sagaId: string, step: ChildStep, task: Task): Scope {
  const id = `${sagaId}/${task.step}`;
  return {
    prefix: `${task.step}.`,
    nodes: step.steps,
    id,
    input: { value: task.input ?? null, parsing: task.inputParsing },
    schema: step.child.input,
    item: undefined,
    outer: undefined,
  };
}

type Values = Record<string, unknown>;

/** Hands saga code copies: if it could change the state, the live saga would differ from its replay. */
export function contextAt(decision: Decision, copier: Copier, place: Place): StepContext {
  return new Proxy(new Context(decision, copier, place), asOwnFields);
}

const contextFields: (string | symbol)[] = ["id", "input", "item", "failure", "results", "rejections"];

/** A spread skips a class's getters, and would give an empty object whose type has every field. */
const asOwnFields: ProxyHandler<Context> = {
  get: (context, field) => Reflect.get(context, field),
  ownKeys: () => contextFields,
  getOwnPropertyDescriptor: (context, field) =>
    contextFields.includes(field)
      ? { enumerable: true, configurable: true, get: () => Reflect.get(context, field) }
      : undefined,
};

class Context implements StepContext {
  readonly #decision: Decision;
  readonly #copier: Copier;
  readonly #place: Place;
  #input: unknown;
  #item: unknown;
  #results: Values | undefined;

  constructor(decision: Decision, copier: Copier, place: Place) {
    this.#copier = copier;
    this.#decision = decision;
    this.#place = place;
  }

  get id(): string {
    return this.#place.scope.id;
  }

  get input(): unknown {
    const { schema, input } = this.#place.scope;
    this.#input ??= input.parsing?.opaque ? remake(schema, input, "input") : this.#copier.of(input.value);
    return this.#input;
  }

  get item(): unknown {
    this.#item ??= this.#copyItem();
    return this.#item;
  }

  #copyItem(): unknown {
    const { item } = this.#place.scope;
    if (!item) return undefined;
    const { step, task, index, place } = item;
    if (!task.inputParsing?.opaque) return this.#copier.of((task.input as Payload[])[index]);
    const items = step.items(contextAt(this.#decision, this.#copier, place));
    return valueAt(restore({ value: task.input, parsing: task.inputParsing }, items, true), [index]);
  }

  get failure(): Failure | undefined {
    return clonePayload(this.#decision.state.failure as Payload | undefined) as Failure | undefined;
  }

  get results(): Values {
    this.#results ??= collect(this.#decision, this.#copier, this.#place, true, resultOf);
    return this.#results;
  }

  get rejections(): StepContext["rejections"] {
    return collect(this.#decision, this.#copier, this.#place, true, (_decision, _copier, _place, _step, task) =>
      clonePayload(task.rejection),
    ) as StepContext["rejections"];
  }
}

/** What a finished step gives to saga code. */
export function resultOf(decision: Decision, copier: Copier, place: Place, step: Step, task: Task): unknown {
  if (step.kind === "each" && task.phase === "done") {
    return copier.list(task.keys?.length ?? 0, (index) => {
      const end = { scope: itemScope(place, step, task, index), index: step.steps.length };
      return collect(decision, copier, end, false, resultOf);
    });
  }
  if (step.kind === "firstOf") {
    for (const alternative of step.steps) {
      const tried = decision.task(`${task.step}.${alternative.name}`);
      if (tried?.phase !== "done") continue;
      return { by: alternative.name, output: resultOf(decision, copier, place, alternative, tried) };
    }
  }
  if (!task.parsing?.opaque) return copier.of(task.output);
  const kept = { value: task.output, parsing: task.parsing };
  if (step.kind !== "saga") return remake(resultSchema(step) as Schema, kept, "output");
  const end = { scope: childScope(decision.state.id, step, task), index: step.steps.length };
  return restore(kept, step.child.returns?.(contextAt(decision, copier, end)), true);
}

function collect(decision: Decision, copier: Copier, from: Place, outward: boolean, read: typeof resultOf): Values {
  const places = [from];
  for (let outer = from.scope.outer; outward && outer; outer = outer.scope.outer) places.push(outer);
  const valueFor = (place: Place, step: Step): unknown => {
    const task = decision.task(place.scope.prefix + step.name);
    return task && read(decision, copier, place, step, task);
  };
  if (copier.lazy && places.some(({ index }) => index > copiedUpTo)) {
    const names = (): string[] => places.flatMap(({ scope }) => [...stepsByName(scope.nodes).keys()]);
    return copier.map(names, (name) => {
      for (const place of places.toReversed()) {
        const named = stepsByName(place.scope.nodes).get(name);
        const value = named && named.index < place.index ? valueFor(place, named.step) : undefined;
        if (value !== undefined) return value;
      }
      return undefined;
    });
  }
  const found: Values = {};
  for (const place of places) {
    for (const { step, index } of stepsByName(place.scope.nodes).values()) {
      if (index >= place.index) break;
      put(found, step.name, () => valueFor(place, step));
    }
  }
  return found;
}

type StepsByName = Map<string, { readonly step: Step; readonly index: number }>;

const byName = new WeakMap<readonly Node[], StepsByName>();

/** In their order, each with the index of its place. */
function stepsByName(nodes: readonly Node[]): StepsByName {
  const known = byName.get(nodes);
  if (known) return known;
  const steps: StepsByName = new Map();
  const add = (node: Node, index: number): void => {
    if (node.kind !== "parallel") steps.set(node.name, { step: node, index });
    else for (const member of node.steps) add(member, index);
  };
  nodes.forEach(add);
  byName.set(nodes, steps);
  return steps;
}
