// What a saga's journal records. Events carry all that replay needs, so it runs no saga code and needs no definition.

import type { TaskKind } from "./definition.js";
import type { Parsing } from "./kept.js";
import type { Payload } from "./payload.js";
import type { DeadLetter, EndStatus, LetterCause, Receipt } from "./protocol.js";
import type { ReasonCode } from "./reasons.js";

/** Why a whole saga has stopped: its code threw, its definition is not loaded, or its journal is not whole. */
export type HaltCause = "error" | "definition" | "lost";

/** What follows if the step never ran: the saga fails with this code, or for `fallback` tries the next alternative. */
export type SettleCode = "timedOut" | "cancelled" | "fallback";

/** Somebody asked for something. The events that follow it in its decision are what came of that. */
export interface Intervened extends Partial<Receipt> {
  type: "intervened";
  action: "cancel" | "retry" | "resolve" | "abandon" | "signal";
  by?: string;
  reason?: string;
  step?: string;
  requestId?: string;
  verdict?: "done" | "failed";
}

export type EventBody =
  | {
      type: "started";
      version: number;
      fingerprint: string;
      runId: string;
      input: Payload;
      ref?: string;
      /** The caller's W3C `traceparent`. */
      trace?: string;
      limitMs?: number;
      /** The input as it was sent, if the schema changed it. Identity compares this. */
      sent?: Payload;
      parsing?: Parsing;
    }
  | {
      type: "stepStarted";
      step: string;
      kind: TaskKind;
      limitMs?: number;
      command?: string;
      input?: Payload;
      keys?: string[];
      parsing?: Parsing;
    }
  | { type: "stepSkipped"; step: string }
  | { type: "stepDeferred"; step: string }
  /** A wait gets back time that it lost in an outage. `limitMs` takes the place of its limit. */
  | { type: "stepExtended"; step: string; limitMs: number }
  | { type: "stepDone"; step: string; output?: Payload; parsing?: Parsing }
  | { type: "stepRejected"; step: string; code: string; data?: Payload; parsing?: Parsing }
  | { type: "stepFenced"; step: string }
  | { type: "stepExposed"; step: string; data: Payload }
  | { type: "attemptFailed"; step: string; attempt: number; message: string; reasonCode?: ReasonCode }
  | { type: "settleStarted"; step: string; code: SettleCode; limitMs: number }
  | { type: "compensationStarted"; step: string; code: string; data?: Payload }
  | { type: "undoStarted"; step: string; limitMs: number }
  | { type: "stepUndone"; step: string }
  | { type: "stepStuck"; step: string; cause: LetterCause; message: string; reasonCode?: ReasonCode }
  | { type: "stepRetried"; step: string }
  | { type: "halted"; step: string; cause: HaltCause; message: string; reasonCode?: ReasonCode }
  | { type: "resumed" }
  /** From here on the saga runs under this definition, and has this deadline or none. */
  | { type: "migrated"; version: number; fingerprint: string; deadlineAt?: number; by?: string; reason?: string }
  | { type: "signalled"; step: string; signalId: string; data?: Payload; parsing?: Parsing }
  | Intervened
  | {
      type: "letterRaised";
      step: string;
      cause: LetterCause;
      next: DeadLetter["next"];
      message: string;
      reasonCode?: ReasonCode;
    }
  | { type: "letterSent"; letterId: string }
  /** The last event of an ended saga whose payloads have been taken out of the events before it. */
  | { type: "erased"; by: string; reason: string }
  | { type: "ended"; status: EndStatus; output?: Payload };

/** `at` is for people and for deadlines. The order of events is their place in the journal, whatever the clock did. */
export type SagaEvent = EventBody & { at: number };
