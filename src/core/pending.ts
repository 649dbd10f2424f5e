import type { CommandMessage, DeadLetter, Op } from "./protocol.js";
import { isOpen, opOf, type SagaState, type Task } from "./state.js";
import { activeDeadline } from "./timeouts.js";

/** Send the task's op until it has a verdict. At `dueAt`, feed the saga `expired`. */
export interface Send {
  readonly type: "send";
  readonly task: Task;
  readonly op: Op;
  readonly dueAt: number;
}

/** Feed the saga `expired` at `dueAt`: for a wait or a sleep, or without a task for the saga's deadline. */
export interface Timer {
  readonly type: "timer";
  readonly task: Task | undefined;
  readonly dueAt: number;
}

export type Effect =
  | Send
  | Timer
  /** Hold a place in the line for the saga's key, and feed it `turnCame` once it is among the first. */
  | { readonly type: "turn" }
  /** Publish the dead letter, then feed the saga `letterSent`. */
  | { readonly type: "letter"; readonly letter: DeadLetter };

/** All that the state asks of the world. Recovery needs nothing more than to replay and to do this again. */
export function pending(state: SagaState): Effect[] {
  const effects: Effect[] = state.unsentLetters.map((letter) => ({ type: "letter", letter }));
  if (state.halt || state.end) return effects;
  // Undos that are due together still leave in reverse order.
  for (const task of state.failure ? state.tasks.toReversed() : state.tasks) {
    if (!isOpen(task) || task.stuck) continue;
    const op = opOf(task);
    const dueAt = task.since + task.limitMs;
    if (task.kind === "queue") effects.push({ type: "turn" });
    else effects.push(op ? { type: "send", task, op, dueAt } : { type: "timer", task, dueAt });
  }
  const dueAt = activeDeadline(state);
  if (dueAt !== undefined) effects.push({ type: "timer", task: undefined, dueAt });
  return effects;
}

export function commandFor(state: SagaState, task: Task, op: Op, attempt: number): CommandMessage {
  const { saga, id, failure } = state;
  const { key, step, input = null } = task;
  const ran = op === "undo" && task.doneBy === "participant" ? true : undefined;
  const accepted = task.accepted || undefined;
  return { op, key, saga, id, step, attempt, input, failure, position: undefined, ran, accepted };
}
