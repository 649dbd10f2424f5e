import type { EventTables } from "../../choreography/stores/tables.js";
import type { Duration } from "../../core/duration.js";
import type { MaybePromise } from "../../runtime/maybe-promise.js";
import type { Row, RowState } from "../barrier/row.js";
import type { TransactionContext } from "../handlers.js";
import type { StoreCipher } from "./cipher.js";
import type { Driver, Unwanted } from "./driver.js";
import type { Ledger } from "./ledger.js";
import type { TransactionGuard } from "./transaction-guard.js";

/** Where a participant keeps its barrier: in the same database as its own data. `Tx` is what its handlers write to. */
export interface Store<Tx = unknown> {
  /** Runs the application's own work in a transaction, by default one that no handler shares. A throw rolls it back. */
  transaction<T>(work: (tx: Tx) => MaybePromise<T>, options?: TransactionOptions): Promise<T>;
  /** For Skald's own use. */
  readonly rows: Rows<Tx>;
  /** For Skald's own use. */
  readonly ledger: Ledger;
  /** For Skald's own use. */
  readonly events: EventTables<Tx>;
  /** For Skald's own use. Absent if nothing outlives the process. */
  readonly cipher?: StoreCipher;
  /** For Skald's own use. Absent if the store is not in a SQL database. */
  readonly driver?: Driver<Tx>;
}

export interface TransactionOptions {
  /** To run the work again does no harm, even after it has committed. Then it may share a commit, as commands do. */
  readonly idempotent?: boolean;
}

export interface StoreOptions {
  /** How long a transaction may wait to begin, and how long it may last before it is rolled back. Default 30 s. */
  readonly timeout?: Duration;
}

/** For a function of Skald's that is given to `transaction`: the user's code that it calls, and is to be known by. */
export const wrappedWork = new WeakMap<object, object>();

export const defaultStoreTimeout = "30s";

/** One open transaction of the barrier. */
export interface Session<Tx> {
  /** What a handler may use until the transaction ends. */
  readonly context: TransactionContext<Tx>;
  /** Calls a handler that gets `tx`. A store that rolls nothing back has none. */
  readonly guard?: Pick<TransactionGuard, "call" | "pace">;
  /**
   * Call this before a handler works on a row that exists. As with a new row, the row then shows it if the handler
   * ends the transaction by itself, and that work is never repeated or taken for done on a guess.
   */
  reclaim(): MaybePromise<unknown>;
  savepoint(): MaybePromise<unknown>;
  /** Takes back all that was written since the savepoint. */
  rollBack(): MaybePromise<unknown>;
}

/** What a store can use to choose how it makes a change. */
export interface ChangeHints {
  readonly unwanted?: Unwanted;
  /** The key is likely to have a row. */
  readonly hasRow?: boolean;
  /** With `hasRow`: a row that is found in this state is going to be reclaimed. */
  readonly reclaims?: RowState;
  /** The caller says whether it was this change that stored the row, which a repeat after a commit would deny. */
  readonly tellsOfChange?: boolean;
}

export interface Rows<Tx> {
  /** Makes or upgrades the tables, and refuses a format that it does not know. */
  open(): MaybePromise<void>;
  /**
   * In one transaction: locks the row with the command and key of `claim`, inserting `claim` if there is none, and
   * stores the row that `decide` returns. Returns that row once it is durable. A throw commits nothing.
   * A row that changes keeps the later of its position and the claim's. A claim behind the horizon is refused.
   */
  change(
    claim: Row,
    decide: (row: Row, session: Session<Tx>) => MaybePromise<Row>,
    hints?: ChangeHints,
  ): MaybePromise<Row>;
  /** Deletes up to `limit` rows that were marked at or before a time, and returns how many. */
  deleteEnded(command: string, namespace: string, before: number, limit: number): MaybePromise<number>;
}

/** All that a barrier needs. */
export type RowChanger = Pick<Rows<unknown>, "change">;
