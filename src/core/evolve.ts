import { toCauseCode } from "./causes.js";
import { commandKey } from "./command-key.js";
import { copyState, copyTask, type Draft, type DraftState } from "./drafts.js";
import type { SagaEvent } from "./events.js";
import { forCallers, reasonOf } from "./reasons.js";
import { sizeOf } from "./size.js";
import { isOpen, type SagaState, type Task, unstarted } from "./state.js";
import { copyList, positionOf } from "./step-index.js";

export function replay(saga: string, id: string, events: Iterable<SagaEvent>): SagaState {
  return evolve(unstarted(saga, id), events);
}

/** Folds events into a new state. It decides nothing. */
export function evolve(before: SagaState, events: Iterable<SagaEvent>): SagaState {
  const state = copyState(before);
  for (const event of events) fold(state, event);
  return state;
}

/** `evolve` in place, for a copy that nobody else holds yet. */
export function fold(state: DraftState, event: SagaEvent): void {
  const { at } = event;
  state.bytes += sizeOf(event);
  switch (event.type) {
    case "started":
      state.runId = event.runId;
      state.version = event.version;
      state.fingerprint = event.fingerprint;
      state.input = event.input;
      state.sent = event.sent === undefined ? event.input : event.sent;
      state.parsing = event.parsing;
      state.ref = event.ref;
      state.trace = event.trace;
      state.startedAt = at;
      state.deadlineAt = event.limitMs === undefined ? undefined : at + event.limitMs;
      break;
    case "stepStarted": {
      const isOnlyUndone = state.failure && (event.kind === "saga" || event.kind === "each");
      state.tasks.push(newTask(state, event, isOnlyUndone ? "interrupted" : "running"));
      state.committed ||= event.kind === "retryable";
      break;
    }
    case "compensationStarted": {
      const { step, code, data } = event;
      state.tasks = state.tasks.map((task) =>
        (task.phase === "running" || task.phase === "settling") && task.kind !== "queue"
          ? enter(copyTask(task), "interrupted", at)
          : task,
      );
      state.failure = data === undefined ? { step, code } : { step, code, data };
      break;
    }
    case "halted":
      state.halt = { step: event.step, cause: event.cause, ...reasonOf(event), at };
      break;
    case "migrated":
      state.version = event.version;
      state.fingerprint = event.fingerprint;
      state.deadlineAt = event.deadlineAt;
      break;
    case "resumed":
      resume(state, at);
      break;
    case "signalled": {
      const signals = copyList(state.signals);
      signals.push({ step: event.step, signalId: event.signalId, data: event.data, parsing: event.parsing });
      state.signals = signals;
      // Replaced, the waiting task shows the next walk that its item has changed.
      const waiting = positionOf(state.tasks, event.step);
      if (waiting >= 0) state.tasks[waiting] = copyTask(state.tasks[waiting] as Task);
      break;
    }
    case "intervened": {
      const { action, step, verdict, requestId, result, why } = event;
      if (action === "signal") break;
      const kept = { action, step, verdict, requestId, result, why, undoing: state.failure !== undefined };
      state.interventions = [...(state.interventions ?? []), kept];
      if (action === "resolve") evolveStep(state, event as SagaEvent & { step: string });
      break;
    }
    case "letterRaised": {
      const { step, cause, next } = event;
      const reason = reasonOf(event);
      const letterId = `${state.runId}-${++state.letterCount}`;
      state.unsentLetters = [
        ...state.unsentLetters,
        {
          letterId,
          saga: state.saga,
          id: state.id,
          step,
          cause,
          next,
          at,
          message: forCallers(reason),
          reasonCode: reason.code,
        },
      ];
      break;
    }
    case "letterSent":
      state.unsentLetters = state.unsentLetters.filter((letter) => letter.letterId !== event.letterId);
      break;
    case "erased":
      state.end &&= { status: state.end.status, at: state.end.at, erasedAt: at };
      break;
    case "ended":
      state.end = { status: event.status, at, output: event.output };
      break;
    default:
      evolveStep(state, event);
  }
}

function evolveStep(state: DraftState, event: SagaEvent & { step: string }): void {
  const { tasks } = state;
  const index = positionOf(tasks, event.step);
  if (index >= 0) {
    const task = copyTask(tasks[index] as Task);
    tasks[index] = task;
    evolveTask(task, event);
    state.committed ||= task.kind === "pivot" && task.phase === "done";
  } else if (event.type === "stepSkipped") {
    tasks.push(newTask(state, event, "skipped"));
  } else {
    throw new Error(`the journal has ${event.type} for ${event.step}, which never started`);
  }
}

function evolveTask(task: Draft<Task>, event: SagaEvent): void {
  const { at } = event;
  switch (event.type) {
    case "stepSkipped":
      enter(task, "skipped", at);
      break;
    case "stepDeferred":
      task.deferred = true;
      task.accepted = true;
      break;
    case "stepExtended":
      task.limitMs = event.limitMs;
      task.extendedAt = at;
      break;
    case "stepDone":
      enter(task, "done", at).output = event.output;
      task.parsing = event.parsing;
      task.wasDone = true;
      if (task.command !== undefined) task.doneBy ??= "participant";
      break;
    case "intervened":
      task.doneBy ??= "operator";
      break;
    case "stepRejected": {
      const { code, data } = event;
      enter(task, "rejected", at).rejection = data === undefined ? { code } : { code, data };
      task.parsing = event.parsing;
      break;
    }
    case "stepFenced":
      enter(task, "fenced", at);
      break;
    case "stepExposed":
      task.exposed = event.data;
      break;
    case "attemptFailed":
      task.lastError = {
        attempt: event.attempt,
        message: event.message,
        code: toCauseCode(reasonOf(event).code),
        at,
        count: (task.lastError?.count ?? 0) + 1,
      };
      break;
    case "settleStarted":
      enter(task, "settling", at).limitMs = event.limitMs;
      task.settleCode = event.code;
      break;
    case "undoStarted":
      enter(task, "undoing", at).limitMs = event.limitMs;
      break;
    case "stepUndone":
      enter(task, "undone", at);
      break;
    case "stepStuck":
      task.stuck = { cause: event.cause, ...reasonOf(event), at };
      break;
    case "stepRetried":
      enter(task, task.phase, at);
      break;
    default:
      throw new Error(`the journal has an event of unknown type ${event.type}`);
  }
}

function enter(task: Draft<Task>, phase: Task["phase"], at: number): Draft<Task> {
  task.phase = phase;
  task.since = at;
  task.halts = undefined;
  task.deferred = false;
  task.stuck = undefined;
  task.lastError = undefined;
  return task;
}

function newTask(
  state: SagaState,
  event: Pick<SagaEvent, "at"> & { step: string } & Partial<
      Pick<Task, "kind" | "command" | "input" | "parsing" | "keys" | "limitMs">
    >,
  phase: Task["phase"],
): Task {
  return {
    step: event.step,
    kind: event.kind,
    command: event.command,
    key: commandKey(state.runId, event.step),
    input: event.input,
    inputParsing: event.parsing,
    keys: event.keys,
    phase,
    startedAt: event.at,
    since: event.at,
    limitMs: event.limitMs ?? 0,
    halts: undefined,
    extendedAt: undefined,
    output: undefined,
    parsing: undefined,
    wasDone: false,
    doneBy: undefined,
    accepted: false,
    exposed: undefined,
    rejection: undefined,
    settleCode: undefined,
    deferred: false,
    stuck: undefined,
    lastError: undefined,
  };
}

/** Deadlines stood still during the halt. A sleep did not: it ends at the time that the saga asked for. */
function resume(state: DraftState, at: number): void {
  const haltedMs = Math.max(0, at - (state.halt?.at ?? at));
  state.halts = [...(state.halts ?? []), { from: at - haltedMs, to: at }];
  state.tasks = state.tasks.map((before) => {
    const task = copyTask(before);
    if (isOpen(task) && task.kind !== "sleep") {
      task.since += haltedMs;
      task.halts = state.halts;
    }
    return task;
  });
  if (state.halt?.code === "tooLarge") state.allowances++;
  state.halt = undefined;
  if (state.deadlineAt !== undefined) state.deadlineAt += haltedMs;
}
