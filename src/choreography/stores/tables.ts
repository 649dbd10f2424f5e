import type { Row } from "../../participants/barrier/row.js";
import type { TransactionGuard } from "../../participants/stores/transaction-guard.js";
import type { MaybePromise } from "../../runtime/maybe-promise.js";
import type { Backlog, OutboxRow } from "./outbox-row.js";
import type { WitnessTables } from "./witness.js";

/**
 * A number that is kept for a subscription. `horizon` is the time of the newest event whose row has been pruned, and
 * `position` the page of the archive that it had reached when the witness's notes took over.
 */
export interface Mark extends Pick<Row, "command" | "namespace"> {
  readonly name: "horizon" | "position";
}

/** What events need beside the barrier's rows. A method that takes `tx` works in that transaction. */
export interface EventTables<Tx> {
  readonly witness: WitnessTables;
  /** Makes the tables if they are missing, and refuses a format that it does not know. */
  open(): MaybePromise<void>;
  /** Refuses a caller's own transaction if it is none, or if its database has no outbox of this format. */
  admit(tx: Tx): MaybePromise<void>;
  /** There is none for a caller's own transaction, or in a store that rolls nothing back. */
  guardOf(tx: Tx): TransactionGuard | undefined;
  holdsMore(tx: Tx, source: string, count: number): MaybePromise<boolean>;
  add(tx: Tx, row: OutboxRow): MaybePromise<unknown>;
  backlog(): Promise<Backlog[]>;
  holdsStart(saga: string, id: string, namespace: string): Promise<boolean>;
  /** Takes the rows that are due, those never taken first, and keeps them from other relays for a time. */
  lease(
    of: Pick<OutboxRow, "source" | "namespace" | "kind">,
    now: number,
    forMs: number,
    limit: number,
  ): Promise<OutboxRow[]>;
  remove(ids: readonly string[]): Promise<void>;
  /** Lets a barrier row be pruned by its event's time. */
  markHandled(tx: Tx, command: string, key: string, at: number): MaybePromise<unknown>;
  readMark(tx: Tx, mark: Mark): MaybePromise<number | undefined>;
  /** Raises the horizon to the newest event that was handled and is not after a time. Returns that event's time, or 0. */
  raiseHorizon(command: string, namespace: string, before: number): Promise<number>;
}
