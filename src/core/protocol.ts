// The messages between the engine, its participants and its callers. docs/wire.md describes them.

import type { CauseCode } from "./causes.js";
import type { Payload } from "./payload.js";
import type { ReasonCode } from "./reasons.js";

export type Op = "run" | "undo" | "settle";

export type EngineFailureCode = "timedOut" | "cancelled";

/** The first cause of compensation. `code` is a participant's rejection code, `timedOut` or `cancelled`. */
export interface Failure<Code extends string = string> {
  readonly step: string;
  readonly code: Code;
  readonly data?: Payload;
}

/** A point in one partition's log. Those of one partition are ordered by epoch, then by sequence. */
export interface LogPosition {
  /** Random, so that a namespace which is made again under its old name is told apart. */
  readonly namespaceId: string;
  readonly partition: number;
  /** Names one engine's ownership of the partition. After a restore, sequences repeat and epochs do not. */
  readonly epoch: number;
  readonly seq: number;
}

export interface CommandMessage {
  readonly op: Op;
  /** Opaque. The same for every op and attempt of one step of one run, and different between runs. */
  readonly key: string;
  readonly saga: string;
  readonly id: string;
  readonly step: string;
  readonly attempt: number;
  readonly input: Payload;
  readonly failure?: Failure;
  /** The durable head of the saga's log when this attempt was sent. */
  readonly position?: LogPosition;
  /** On an undo: the journal has the step as done, so a barrier without its row has lost it. */
  readonly ran?: boolean;
  /** The participant has answered `pending`, so a barrier without its row has lost it. */
  readonly accepted?: boolean;
}

/** A definite answer: the barrier stores it and repeats it. */
export type Verdict =
  | { readonly outcome: "done"; readonly output?: Payload }
  | { readonly outcome: "rejected"; readonly code: string; readonly data?: Payload }
  | { readonly outcome: "fenced" };

export type Reply =
  | Verdict
  /** Accepted, with the verdict to follow in a `complete` request, or in answer to a later attempt. */
  | { readonly outcome: "pending" }
  | RetryReply;

/** No verdict: the attempt failed, and the op is sent again. */
export interface RetryReply {
  readonly outcome: "retry";
  /** For operators. Callers get only the code. */
  readonly message: string;
  readonly code?: CauseCode;
  /** No repeat can help, so the saga is stuck at once. */
  readonly final?: true;
  readonly afterMs?: number;
}

/** A saga is `abandoned` only by an operator, when its journal is lost. Its effects stand as they were. */
export type EndStatus = "completed" | "compensated" | "abandoned";
export type Status = "running" | "compensating" | "stuck" | EndStatus;

export function hasEnded(status: Status): status is EndStatus {
  return status === "completed" || status === "compensated" || status === "abandoned";
}

type AnyExposed = Readonly<Record<string, Payload | undefined>>;

/** What a caller learns of a saga. It holds no intermediate result that the saga did not choose to expose. */
export type Answer<Output = Payload | undefined, Exposed = AnyExposed, Code extends string = string> = AnswerFields<
  Output,
  Exposed,
  Code
> &
  (
    | { readonly status: "completed"; readonly output: Output }
    | { readonly status: "compensating" | "compensated"; readonly failure: Failure<Code> }
    | { readonly status: Exclude<Status, "completed" | "compensating" | "compensated"> }
  );

/** An answer's fields, before its status says which of them are there. */
export interface AnswerFields<Output = Payload, Exposed = AnyExposed, Code extends string = string> {
  readonly saga: string;
  readonly id: string;
  readonly version: number;
  readonly status: Status;
  readonly ref?: string;
  /** Milliseconds since 1970, like every time on the wire. */
  readonly startedAt: number;
  /** For a delayed start: when the saga is due to begin. `startedAt` is when it was accepted. */
  readonly startAt?: number;
  readonly endedAt?: number;
  /** When its payloads were erased. `omitted` then names them. */
  readonly erasedAt?: number;
  readonly step?: string;
  /** Why the saga is stuck, in the engine's own words. What was thrown is for operators alone. */
  readonly reason?: string;
  readonly reasonCode?: ReasonCode;
  readonly output?: Output;
  readonly failure?: Failure<Code>;
  /** What the saga's steps exposed, by step. */
  readonly exposed?: Exposed;
  readonly history?: readonly HistoryLine[];
  /** In answer to a start: whether this request made the saga. */
  readonly created?: boolean;
  /** In answer to a request with `until`: whether that step has finished. */
  readonly reached?: boolean;
  /** In answer to a cancel, retry, resolve or abandon: what it did. A repeat of the request gets the same. */
  readonly receipt?: Receipt;
  /** What was left out, since the answer would not fit in one NATS message. Of `history`, the latest lines remain. */
  readonly omitted?: readonly ("history" | "exposed" | "output" | "failure.data")[];
}

export interface Receipt {
  /**
   * A cancel that takes effect is `undoing`. It is `settling` if the pivot is in flight: then the saga may yet complete.
   * The other requests are `applied`. `unaffected` means that the saga goes on as it would have.
   */
  readonly result: "applied" | "undoing" | "settling" | "unaffected";
  /** In the engine's own words. */
  readonly why: string;
}

/** One journal event without its payloads. */
export interface HistoryLine {
  readonly at: number;
  readonly type: string;
  readonly step?: string;
  readonly code?: string;
}

export type LetterCause = "timedOut" | "rejected" | "undoFailed" | "settleFailed" | "error" | "lost" | NoticeCause;

type NoticeCause = "lateEffect" | "databaseRestored";

/** A notice stays open until a person closes it. No saga's journal records it. */
export function isNotice({ cause }: Pick<DeadLetter, "cause">): boolean {
  return cause === "lateEffect" || cause === "databaseRestored";
}

export interface DeadLetter {
  readonly letterId: string;
  readonly saga: string;
  readonly id: string;
  readonly step: string;
  readonly cause: LetterCause;
  readonly next: "compensating" | "settling" | "operator";
  readonly at: number;
  /** In the engine's own words, like an answer's `reason`. */
  readonly message: string;
  /** Absent in a letter that release 0.1 stored, and in a notice. */
  readonly reasonCode?: ReasonCode;
  /** On a notice that a person has closed. */
  readonly closed?: { readonly by: string; readonly reason: string; readonly at: number };
}
