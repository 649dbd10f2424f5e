// Walks a definition against the tasks so far and starts what is due: steps going forward, undos going back.

import { commandName } from "./contract.js";
import { refuseRepeat } from "./conversions.js";
import type { Decision } from "./decision.js";
import {
  type ChildStep,
  type CommandStep,
  cannotFail,
  type EachStep,
  type FailStep,
  type FirstOfStep,
  type Node,
  opensWithUndoOnly,
  type SagaCode,
  type SagaDefinition,
  type Step,
} from "./definition.js";
import { startStep } from "./delayed-start.js";
import { SkaldError } from "./errors.js";
import { failureOf } from "./fallbacks.js";
import { type Conversion, type Kept, keep, type Parsing } from "./kept.js";
import { passQueue, queueStep } from "./key-queue.js";
import { withCopies } from "./lazy-copy.js";
import { Misfit } from "./misfit.js";
import { checkId } from "./names.js";
import { type Payload, toOptionalPayload, toPayload } from "./payload.js";
import { QuietItems } from "./quiet-items.js";
import { read } from "./reading.js";
import type { Schema } from "./schema.js";
import {
  alternativesScope,
  childScope,
  contextAt,
  itemScope,
  type Place,
  resultOf,
  rootScope,
  type Scope,
} from "./scope.js";
import { haltAsTooLarge, limitReached, Outgrown } from "./size-limits.js";
import { lengthOfSleep } from "./sleeps.js";
import { payloadsOf, type Task } from "./state.js";
import { findByStep } from "./step-index.js";
import { atOnce, drive } from "./stepwise.js";
import { conversionsOf } from "./stored-conversions.js";
import { describeThrown } from "./thrown.js";

export const maxItems = 1000;

const mustNotWait = "saga code must not be async: put the waiting in a participant";
const cannotBeChecked =
  "this saga's data has been through a transform that changes its own result, and an asynchronous input schema " +
  "cannot be checked for a repeat of it. Move the asynchronous check into the handler";

/** Lets an engine take a long decision in parts. */
export interface Pace {
  /** Asked before a step's code runs. False leaves the decision unfinished. */
  mayRun(step: string): boolean;
}

const cutShort = Symbol("cut short");
/** The walk has failed the saga, so it must start nothing more. */
const turnedBack = Symbol("turned back");

export function plan(decision: Decision, definition: SagaDefinition, pace?: Pace): void {
  const { failure, halt, end } = decision.state;
  if (halt || end) return;
  const root = rootScope(definition, decision.state);
  const walk = new Walk(decision, pace);
  try {
    if (!passQueue(decision, definition)) return;
    if (failure) {
      if (walk.compensate(root)) decision.emit({ type: "ended", status: "compensated" });
    } else if (walk.advance(root)) {
      walk.enter("returns");
      decision.emit({
        type: "ended",
        status: "completed",
        output: toOptionalPayload(walk.output(definition, root), "output"),
      });
    }
  } catch (error) {
    if (error === turnedBack) {
      plan(decision, definition, pace);
      return;
    }
    decision.unfinished = error === cutShort;
    if (decision.unfinished) return;
    if (error instanceof Outgrown) {
      haltAsTooLarge(decision, walk.step);
      return;
    }
    const detail = error instanceof Misfit ? error.detail : describeThrown(error, payloadsOf(decision.state));
    decision.halt(walk.step, "threw", `the saga's code failed at ${walk.step}: ${detail}`);
  }
}

/** Each method starts what it can, and says whether its part is finished. */
class Walk {
  /** The step whose code ran last, to blame if it throws. */
  step: string = queueStep;
  readonly #decision: Decision;
  readonly #pace: Pace | undefined;
  readonly #quiet: QuietItems;
  #conversions: readonly Conversion[] | undefined;

  constructor(decision: Decision, pace: Pace | undefined) {
    this.#decision = decision;
    this.#pace = pace;
    this.#quiet = new QuietItems(decision);
  }

  /** Comes before all saga code, and an event follows before it comes again. So a walk that is cut short loses nothing. */
  enter(step: string): void {
    if (this.#pace && !this.#pace.mayRun(step)) throw cutShort;
    this.step = step;
  }

  advance(scope: Scope): boolean {
    return scope.nodes.every((node, index) => this.#advance(node, { scope, index }));
  }

  compensate(scope: Scope): boolean {
    return scope.nodes.findLast((node, index) => !this.#compensate(node, { scope, index })) === undefined;
  }

  output({ returns }: SagaDefinition, scope: Scope): unknown {
    return returns && this.#call(returns, { scope, index: scope.nodes.length });
  }

  #advance(node: Node, place: Place): boolean {
    if (node.kind === "parallel") {
      return together(node.steps.length, node.concurrency, (index) => this.#advance(node.steps[index] as Node, place));
    }
    if (node.kind === "undoOnly") return true;
    const step = place.scope.prefix + node.name;
    const task = this.#quiet.task(step) ?? this.#start(node, step, place);
    if (task.phase === "running") return this.#proceed(node, task, place);
    if (task.phase === "done" && "expose" in node && node.expose && task.exposed === undefined) {
      this.enter(step);
      const { expose } = node;
      const exposed = withCopies((copier) => expose(resultOf(this.#decision, copier, place, node, task)));
      const data = toPayload(atOnce(exposed, mustNotWait) ?? null, "exposed");
      this.#decision.emit({ type: "stepExposed", step, data });
    }
    return task.phase !== "settling";
  }

  #start(node: Step, step: string, place: Place): Task {
    this.enter(step);
    if (limitReached(this.#decision.state)) throw new Outgrown();
    const { kind } = node;
    const wanted = node.when ? this.#call(node.when, place) : true;
    if (typeof wanted !== "boolean") {
      throw new SkaldError("invalid", `${kind === "failIf" ? "the condition" : "when"} must return true or false`);
    }
    if (!wanted) this.#decision.emit({ type: "stepSkipped", step });
    else if (kind === "failIf") this.#fail(node, step, place);
    else if (kind === "firstOf") this.#decision.emit({ type: "stepStarted", step, kind });
    else if (kind === "wait") this.#decision.emit({ type: "stepStarted", step, kind, limitMs: node.timeoutMs });
    else if (kind === "each") this.#decision.emit({ type: "stepStarted", step, kind, ...this.#items(node, place) });
    else if (kind === "saga")
      this.#decision.emit({ type: "stepStarted", step, kind, ...this.#childInput(node, place) });
    else if (kind === "sleep") {
      const length = lengthOfSleep(node, this.#call(node.duration, place), this.#decision.now);
      this.#decision.emit({ type: "stepStarted", step, kind, ...length });
    } else this.#send(node, step, place);
    const task = this.#decision.task(step) as Task;
    if (task.inputParsing) this.#conversions = undefined;
    return task;
  }

  #fail({ kind, code, data: build }: FailStep, step: string, place: Place): never {
    const data = build && toOptionalPayload(this.#call(build, place), "data");
    this.#decision.emit({ type: "stepStarted", step, kind });
    this.#decision.emit({ type: "stepRejected", step, code, data });
    this.#decision.compensate({ step, code, data });
    throw turnedBack;
  }

  /** Starts the next alternative once those before it have had no effect. Says whether one is done. */
  #tryInTurn(node: FirstOfStep, scope: Scope): boolean {
    let lastTried: Task | undefined;
    for (const [index, alternative] of node.steps.entries()) {
      if (!this.#advance(alternative, { scope, index })) return false;
      const task = this.#decision.task(scope.prefix + alternative.name) as Task;
      if (task.phase === "done") return true;
      if (task.kind) lastTried = task;
    }
    this.#decision.compensate(failureOf(lastTried as Task));
    throw turnedBack;
  }

  #send(node: CommandStep, step: string, place: Place): void {
    const { kind } = node;
    const { stepTimeoutMs, retryForMs } = this.#decision.rules;
    const limitMs = cannotFail(kind) ? (node.retryForMs ?? retryForMs) : (node.timeoutMs ?? stepTimeoutMs);
    const input = this.#inputFor(node.command.input, node.input, place);
    this.#decision.emit({ type: "stepStarted", step, kind, limitMs, command: commandName(node.command), input });
  }

  #items(node: EachStep, place: Place): { input?: Payload; parsing?: Parsing; keys: string[] } {
    // The keys are made from the same copies, so they share the second call.
    return withCopies((copier) =>
      this.#keyed(node, atOnce(node.items(contextAt(this.#decision, copier, place)), mustNotWait)),
    );
  }

  #keyed(node: EachStep, items: unknown): { input?: Payload; parsing?: Parsing; keys: string[] } {
    if (!Array.isArray(items)) throw new SkaldError("invalid", "each needs a list of items");
    if (items.length > maxItems)
      throw new SkaldError("invalid", `each takes up to ${maxItems} items, not ${items.length}`);
    const { value: input, parsing } = keep(items, "items");
    const keys = items.map((item, index) => checkId(atOnce(node.key(item, index), mustNotWait), "an item's key"));
    const seen = new Set<string>();
    const repeat = keys.findIndex((key, index) => seen.add(key).size === index);
    if (repeat >= 0) throw new SkaldError("invalid", `item ${repeat} has the key of an earlier item`);
    return { input, parsing, keys };
  }

  #childInput({ child, input }: ChildStep, place: Place): { input: Payload; parsing?: Parsing } {
    const reading = read(child.input, this.#inputFor(child.input, input, place), "input");
    const { value = null, parsing } = atOnce(reading, "the input schema of a child saga must not be asynchronous");
    return { input: value, parsing };
  }

  #inputFor(schema: Schema, mapper: SagaCode, place: Place): Payload {
    const input = toPayload(this.#call(mapper, place), "input");
    this.#conversions ??= conversionsOf(this.#decision.state);
    const conversions = this.#conversions;
    if (conversions.length > 0) atOnce(drive(refuseRepeat(schema, input, conversions, "input")), cannotBeChecked);
    return input;
  }

  /** Finishes a running task whose end lies within the saga: a kept signal, or the last of its inner steps. */
  #proceed(node: Step, task: Task, place: Place): boolean {
    const { step } = task;
    let output: Kept = {};
    if (node.kind === "wait") {
      const signal = findByStep(this.#decision.state.signals, step);
      if (!signal) return false;
      output = { value: signal.data, parsing: signal.parsing };
    } else if (node.kind === "each") {
      const count = task.keys?.length ?? 0;
      const advance = this.#quiet.skipping(task, (index) => this.advance(itemScope(place, node, task, index)));
      if (!together(count, node.concurrency, advance)) return false;
    } else if (node.kind === "firstOf") {
      if (!this.#tryInTurn(node, alternativesScope(place, node, task))) return false;
    } else if (node.kind === "saga") {
      const scope = childScope(this.#decision.state.id, node, task);
      if (!this.advance(scope)) return false;
      this.enter(step);
      output = keep(this.output(node.child, scope), "output");
    } else return false;
    this.#decision.emit({ type: "stepDone", step, output: output.value, parsing: output.parsing });
    if (output.parsing) this.#conversions = undefined;
    return true;
  }

  #compensate(node: Node, place: Place): boolean {
    if (node.kind === "parallel") {
      const { steps } = node;
      return together(steps.length, node.concurrency, (index) => this.#compensate(steps.at(-1 - index) as Node, place));
    }
    const step = place.scope.prefix + node.name;
    let task = this.#quiet.task(step);
    if (node.kind === "undoOnly") {
      if (task) return task.phase === "done";
      this.enter(step);
      this.#send(node, step, place);
      return false;
    }
    if (!task && this.#isOwed(node, place)) task = this.#reachLate(node, step, place);
    if (!task || task.phase === "skipped") return true;
    if (node.kind === "saga") return this.compensate(childScope(this.#decision.state.id, node, task));
    if (node.kind === "firstOf") return this.compensate(alternativesScope(place, node, task));
    if (node.kind === "each") {
      const count = task.keys?.length ?? 0;
      const undo = this.#quiet.skipping(task, (index) => this.compensate(itemScope(place, node, task, index)));
      return together(count, node.concurrency, (index) => undo(count - 1 - index));
    }
    if (node.kind !== "compensable" || task.phase === "rejected" || task.phase === "fenced" || task.phase === "undone")
      return true;
    if (task.phase !== "undoing") {
      this.#decision.emit({ type: "undoStarted", step, limitMs: node.retryForMs ?? this.#decision.rules.retryForMs });
    }
    return false;
  }

  /** A saga that turns back in its delay or its queue has reached its first step, and owes the undo-only steps in that. */
  #isOwed(node: Step, { scope, index }: Place): boolean {
    const failedAt = this.#decision.state.failure?.step;
    if ((failedAt !== startStep && failedAt !== queueStep) || !opensWithUndoOnly(node)) return false;
    return scope.nodes.slice(0, index).every(({ kind }) => kind === "undoOnly");
  }

  /** Code that throws on the way forward does not stand in the way back, but an operator is told. */
  #reachLate(node: Step, step: string, place: Place): Task | undefined {
    try {
      return this.#start(node, step, place);
    } catch (error) {
      if (error === cutShort || error instanceof Outgrown) throw error;
      const detail = describeThrown(error, payloadsOf(this.#decision.state));
      const message = `the saga's code failed at ${step}, so its undo-only steps do not run: ${detail}`;
      this.#decision.emit({ type: "stepSkipped", step });
      this.#decision.raiseLetter(step, "error", "compensating", { code: "threw", message });
      return undefined;
    }
  }

  #call(code: SagaCode, place: Place): unknown {
    const result = withCopies((copier) => code(contextAt(this.#decision, copier, place)));
    return atOnce(result, mustNotWait);
  }
}

/** Walks branches in order, with at most `cap` unfinished at a time. */
function together(count: number, cap: number, walk: (index: number) => boolean): boolean {
  let unfinished = 0;
  for (let index = 0; index < count && unfinished < cap; index++) if (!walk(index)) unfinished++;
  return unfinished === 0;
}
