import type { CauseCode } from "./causes.js";
import type { TaskKind } from "./definition.js";
import type { HaltCause, Intervened, SettleCode } from "./events.js";
import type { Parsing } from "./kept.js";
import type { Payload } from "./payload.js";
import type { DeadLetter, EndStatus, Failure, LetterCause, Op, Status } from "./protocol.js";
import type { Reason } from "./reasons.js";

export type Phase =
  | "running"
  | "settling"
  | "done"
  | "skipped"
  | "rejected"
  /** Settled: its participant promised that it never ran and never will. */
  | "fenced"
  /** In flight when compensation began, so it may have landed. */
  | "interrupted"
  | "undoing"
  | "undone";

/** A time in which a saga was halted. */
export interface PastHalt {
  readonly from: number;
  readonly to: number;
}

/** One step of one run. A step inside `each` has a task for every item. */
export interface Task {
  readonly step: string;
  /** Absent if the step was skipped without starting. */
  readonly kind: TaskKind | undefined;
  readonly command: string | undefined;
  /** The command's key, by which its participant knows every op and attempt of this task. */
  readonly key: string;
  readonly input: Payload | undefined;
  readonly inputParsing: Parsing | undefined;
  /** For `each`: its items' keys. */
  readonly keys: readonly string[] | undefined;
  readonly phase: Phase;
  readonly startedAt: number;
  /** When the present phase began. */
  readonly since: number;
  /** How long the present op may take from `since`. */
  readonly limitMs: number;
  /** The saga's halts, if any of them has moved `since`. */
  readonly halts: readonly PastHalt[] | undefined;
  /** When a wait last got back time that it lost in an outage. */
  readonly extendedAt: number | undefined;
  readonly output: Payload | undefined;
  /** Of its output, or of its rejection's data. */
  readonly parsing: Parsing | undefined;
  /** It stays true while the step is undone, and after that. */
  readonly wasDone: boolean;
  /** Whose word the step was done on. Only a participant's own verdict proves that its barrier has a row. */
  readonly doneBy: "participant" | "operator" | undefined;
  /** Whether the participant has ever answered `pending`, and so has a row. */
  readonly accepted: boolean;
  readonly exposed: Payload | undefined;
  readonly rejection: { readonly code: string; readonly data?: Payload } | undefined;
  readonly settleCode: SettleCode | undefined;
  /** Whether the participant has answered `pending` to the present op. */
  readonly deferred: boolean;
  readonly stuck: (Reason & { readonly cause: LetterCause; readonly at: number }) | undefined;
  /** The last journaled error of the present op, and how many have been journaled. */
  readonly lastError: RecordedError | undefined;
}

export interface RecordedError extends Reason {
  readonly code: CauseCode;
  readonly attempt: number;
  readonly at: number;
  readonly count: number;
}

export interface KeptSignal {
  readonly step: string;
  readonly signalId: string;
  readonly data: Payload | undefined;
  readonly parsing: Parsing | undefined;
}

/** What it takes to know a request's repeat, and to answer it. */
export type KeptIntervention = Pick<Intervened, "action" | "step" | "verdict" | "requestId" | "result" | "why"> & {
  /** Whether the saga was being undone when the request came. */
  readonly undoing: boolean;
};

export interface SagaState {
  readonly saga: string;
  readonly id: string;
  /** Empty until the saga has started. */
  readonly runId: string;
  readonly version: number;
  readonly fingerprint: string;
  readonly input: Payload;
  readonly sent: Payload;
  readonly parsing: Parsing | undefined;
  readonly ref: string | undefined;
  readonly trace: string | undefined;
  readonly startedAt: number;
  readonly deadlineAt: number | undefined;
  /** Those that have ended. Each has moved `deadlineAt`. */
  readonly halts: readonly PastHalt[] | undefined;
  /** In the order that they started. */
  readonly tasks: readonly Task[];
  /** Whether the point of no return lies behind. */
  readonly committed: boolean;
  /** Set once compensation has begun. */
  readonly failure: Failure | undefined;
  /** Set while the whole saga is stuck, as when its code threw. A task that is `stuck` holds up only what follows it. */
  readonly halt: (Reason & { readonly step: string; readonly cause: HaltCause; readonly at: number }) | undefined;
  readonly signals: readonly KeptSignal[];
  readonly interventions: readonly KeptIntervention[] | undefined;
  /** Of all its events, as `sizeOf` counts them. */
  readonly bytes: number;
  /** How many times the limits on a saga's size it may grow to. */
  readonly allowances: number;
  readonly letterCount: number;
  readonly unsentLetters: readonly DeadLetter[];
  readonly end: End | undefined;
}

export interface End {
  readonly status: EndStatus;
  readonly at: number;
  readonly output?: Payload;
  /** From this time on the state has no payloads. */
  readonly erasedAt?: number;
}

export function unstarted(saga: string, id: string): SagaState {
  return {
    saga,
    id,
    runId: "",
    version: 0,
    fingerprint: "",
    input: null,
    sent: null,
    parsing: undefined,
    ref: undefined,
    trace: undefined,
    startedAt: 0,
    deadlineAt: undefined,
    halts: undefined,
    tasks: [],
    committed: false,
    failure: undefined,
    halt: undefined,
    signals: [],
    interventions: undefined,
    bytes: 0,
    allowances: 1,
    letterCount: 0,
    unsentLetters: [],
    end: undefined,
  };
}

export function statusOf(state: SagaState): Status {
  if (state.end) return state.end.status;
  if (state.halt || state.tasks.some((task) => task.stuck)) return "stuck";
  return state.failure ? "compensating" : "running";
}

/** Whether the task waits for something: a reply, a signal or its time. Groups and child sagas only hold other tasks. */
export function isOpen(task: Task): boolean {
  if (task.kind === "each" || task.kind === "saga" || task.kind === "firstOf") return false;
  return task.phase === "running" || task.phase === "settling" || task.phase === "undoing";
}

/** The op whose answer the task awaits, stuck or not. */
export function opOf(task: Task): Op | undefined {
  if (task.command === undefined) return undefined;
  if (task.phase === "running") return "run";
  if (task.phase === "settling") return "settle";
  return task.phase === "undoing" ? "undo" : undefined;
}

/** The task that a reply answers. A late `done` for a run must not pass for its undo's; it does answer its settle. */
export function taskAwaiting(state: SagaState, key: string, op: Op): Task | undefined {
  const task = state.tasks.findLast((candidate) => candidate.key === key);
  const awaited = task && opOf(task);
  return awaited === op || (awaited === "settle" && op === "run") ? task : undefined;
}

/** The task that best says where the saga is: the first stuck one, else the first open one. */
export function presentTask(state: SagaState): Task | undefined {
  return state.tasks.find((task) => task.stuck) ?? state.tasks.find(isOpen);
}

/** All of the users' data that the saga holds. */
export function payloadsOf({ input, sent, tasks, signals }: SagaState): unknown[] {
  const ofTasks = tasks.map((task) => [task.input, task.output, task.parsing?.sent, task.rejection?.data]);
  return [input, sent, ofTasks, signals.map(({ data }) => data)];
}
