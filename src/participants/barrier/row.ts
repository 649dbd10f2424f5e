import { AttemptError } from "../../core/causes.js";
import type { Kept } from "../../core/kept.js";
import type { Payload } from "../../core/payload.js";
import type { CommandMessage, LogPosition, Verdict } from "../../core/protocol.js";

/**
 * `claimed` lasts only as long as the transaction that works on the row. `intent` and `pending` belong to outside
 * effects: the provider may have been called, or has promised a verdict for later.
 */
export type RowState = "claimed" | "intent" | "pending" | "done" | "rejected" | "fenced" | "undone";

/** What a schema made of a payload. */
export type Seen = "asSent" | Kept;

/** All that the barrier knows about one command key. */
export interface Row {
  /** `participant.command` */
  readonly command: string;
  readonly key: string;
  /** Only this namespace's engines can say that the saga has ended. */
  readonly namespace: string;
  readonly saga: string;
  readonly id: string;
  readonly step: string;
  readonly state: RowState;
  /** As it was sent. Absent once nothing will read it. */
  readonly input: Payload | undefined;
  /** The verdict on `run`. Absent again once the row is undone, or its saga has ended. */
  readonly reply: Verdict | undefined;
  /** Absent in a row of format 1, whose payloads can only be parsed again. */
  readonly seen: { readonly input?: Seen; readonly output?: Seen } | undefined;
  /** A provider's memory of the key, and of the undo's key, runs from these times. */
  readonly startedAt: number;
  readonly undoStartedAt: number | undefined;
  /** How far the saga's log had come when the row last changed. A log that lacks this has lost something. */
  readonly position: LogPosition | undefined;
}

export const fenced: Verdict = Object.freeze({ outcome: "fenced" });
export const undoReply: Verdict = Object.freeze({ outcome: "done" });

/** The row to insert if the message's key has none. */
export function claim(command: string, message: CommandMessage, namespace: string, now: number): Row {
  return {
    command,
    key: message.key,
    namespace,
    saga: message.saga,
    id: message.id,
    step: message.step,
    state: "claimed",
    input: message.op === "run" ? message.input : null,
    reply: undefined,
    seen: undefined,
    startedAt: now,
    undoStartedAt: undefined,
    position: message.position,
  };
}

/** A claim that names no saga and carries no input. Alone, it serves to find a row that exists. */
export function bareClaim(command: string, key: string, namespace: string, now: number): Row {
  return {
    command,
    key,
    namespace,
    saga: "",
    id: "",
    step: "",
    state: "claimed",
    input: null,
    reply: undefined,
    seen: undefined,
    startedAt: now,
    undoStartedAt: undefined,
    position: undefined,
  };
}

export function decided(row: Row, verdict: Verdict): Row {
  return { ...row, state: verdict.outcome, reply: verdict };
}

/** Whether an outside effect may or may not have landed. */
export function inDoubt(row: Pick<Row, "state">): boolean {
  return row.state === "intent" || row.state === "pending";
}

/** A live saga's next attempt carries a newer position, and passes. */
export function behindHorizon(): Error {
  return new AttemptError("stale", "this attempt is older than rows that have been pruned, so it may be a repeat");
}
