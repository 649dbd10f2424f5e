// Sagas that share a key run one at a time, or a few. The wait for a turn is a task before the saga's own steps.

import { commandName } from "./contract.js";
import type { Decision } from "./decision.js";
import { opensWithUndoOnly, type SagaDefinition } from "./definition.js";
import { delayOf, isDelayed } from "./delayed-start.js";
import { SkaldError } from "./errors.js";
import type { SagaEvent } from "./events.js";
import { Misfit } from "./misfit.js";
import { checkId } from "./names.js";
import { remake } from "./remaking.js";
import { payloadsOf, type SagaState, type Task } from "./state.js";
import { atOnce } from "./stepwise.js";

/** No step of a definition can have this name. */
export const queueStep = "(queue)";

/** The task's input, so a saga keeps its line whatever is deployed later. */
export type KeyQueue = {
  readonly name: string;
  readonly key: string;
  readonly concurrency: number;
  /** Those of a saga with a deadline. A pause of one holds up the sagas ahead, so it stops that deadline. */
  readonly commands?: string[];
};

/** How many from the front of a line have their turn: each of them must allow that many at once. */
export function turnsIn(line: readonly { readonly concurrency?: number }[]): number {
  let allowed = Infinity;
  for (const [place, { concurrency = Infinity }] of line.entries()) {
    allowed = Math.min(allowed, concurrency);
    if (place >= allowed) return place;
  }
  return line.length;
}

function queueTask(state: SagaState): Task | undefined {
  const task = state.tasks[delayOf(state) ? 1 : 0];
  return task?.kind === "queue" ? task : undefined;
}

export function keyQueueOf(state: SagaState): KeyQueue | undefined {
  return queueTask(state)?.input as KeyQueue | undefined;
}

/** The queue that this event joins, if it joins one. */
export function queueIn(event: SagaEvent): KeyQueue | undefined {
  return event.type === "stepStarted" && event.kind === "queue" ? (event.input as KeyQueue | undefined) : undefined;
}

export function isQueued(state: SagaState): boolean {
  return queueTask(state)?.phase === "running" && !state.end;
}

export function hasTurn(state: SagaState): boolean {
  return queueTask(state)?.phase === "done" && !state.end;
}

/** Part of the decision that starts the saga, so a key that cannot be had refuses the start. */
export function joinQueue(decision: Decision, definition: SagaDefinition): void {
  const place = placeInQueue(decision.state, definition);
  if (place) decision.emit({ type: "stepStarted", step: queueStep, kind: "queue", input: place });
}

export function placeInQueue(state: SagaState, { queue, paths, input: schema }: SagaDefinition): KeyQueue | undefined {
  if (!queue) return undefined;
  const { id, input: value, parsing, deadlineAt } = state;
  let key: string;
  try {
    const given = queue.key({ id, input: remake(schema, { value, parsing }, "input") });
    key = checkId(atOnce(given, "its key must not be async"), "the key");
  } catch (error) {
    if (error instanceof SkaldError) throw new SkaldError("invalid", `the saga cannot be queued: ${error.message}`);
    throw new Misfit(error, "the saga cannot be queued: its key", payloadsOf(state));
  }
  const { name, concurrency } = queue;
  return deadlineAt === undefined
    ? { name, key, concurrency }
    : { name, key, concurrency, commands: commandsIn(paths) };
}

function commandsIn(paths: SagaDefinition["paths"]): string[] {
  return [...new Set([...paths.values()].flatMap((step) => ("command" in step ? [commandName(step.command)] : [])))];
}

export function onTurn(decision: Decision): void {
  if (isQueued(decision.state)) decision.emit({ type: "stepDone", step: queueStep });
}

/**
 * Whether the saga's steps may go on. A delayed one joins its queue once it is due. One that turns back leaves the
 * queue, unless it has undo-only steps to run.
 */
export function passQueue(decision: Decision, definition: SagaDefinition): boolean {
  const { state } = decision;
  const hasWork = !state.failure || opensWithUndoOnly(definition.steps[0]);
  if (delayOf(state)) {
    if (isDelayed(state)) return false;
    if (state.tasks.length === 1 && hasWork) joinQueue(decision, definition);
  }
  if (!isQueued(decision.state)) return true;
  if (hasWork) return false;
  decision.emit({ type: "stepSkipped", step: queueStep });
  return true;
}
