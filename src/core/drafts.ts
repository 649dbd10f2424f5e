// Copies for `evolve` to change. They name every field: a spread gives objects of many shapes, which slows all that
// reads them.

import type { SagaState, Task } from "./state.js";
import { copyList } from "./step-index.js";

export type Draft<T> = { -readonly [Field in keyof T]: T[Field] };

export type DraftState = Draft<Omit<SagaState, "tasks">> & { tasks: Task[] };

export function copyState(state: SagaState): DraftState {
  return {
    saga: state.saga,
    id: state.id,
    runId: state.runId,
    version: state.version,
    fingerprint: state.fingerprint,
    input: state.input,
    sent: state.sent,
    parsing: state.parsing,
    ref: state.ref,
    trace: state.trace,
    startedAt: state.startedAt,
    deadlineAt: state.deadlineAt,
    halts: state.halts,
    tasks: copyList(state.tasks),
    committed: state.committed,
    failure: state.failure,
    halt: state.halt,
    signals: state.signals,
    interventions: state.interventions,
    bytes: state.bytes,
    allowances: state.allowances,
    letterCount: state.letterCount,
    unsentLetters: state.unsentLetters,
    end: state.end,
  };
}

export function copyTask(task: Task): Draft<Task> {
  return {
    step: task.step,
    kind: task.kind,
    command: task.command,
    key: task.key,
    input: task.input,
    inputParsing: task.inputParsing,
    keys: task.keys,
    phase: task.phase,
    startedAt: task.startedAt,
    since: task.since,
    limitMs: task.limitMs,
    halts: task.halts,
    extendedAt: task.extendedAt,
    output: task.output,
    parsing: task.parsing,
    wasDone: task.wasDone,
    doneBy: task.doneBy,
    accepted: task.accepted,
    exposed: task.exposed,
    rejection: task.rejection,
    settleCode: task.settleCode,
    deferred: task.deferred,
    stuck: task.stuck,
    lastError: task.lastError,
  };
}
