import type { MaybePromise } from "../../runtime/maybe-promise.js";
import type { TransactionGuard } from "./transaction-guard.js";

export type Parameter = string | number | null;
export type Columns = Record<string, unknown>;

/** Runs Skald's own SQL in an open transaction. Each `?` is a parameter. */
export interface Connection<Tx> {
  readonly tx: Tx;
  all(sql: string, ...parameters: Parameter[]): MaybePromise<Columns[]>;
  /** Returns the number of rows changed. */
  run(sql: string, ...parameters: Parameter[]): MaybePromise<number>;
}

/** A transaction that the driver began. The user's code gets its `tx` only through `guard.call`. */
export interface Transaction<Tx> extends Connection<Tx> {
  readonly guard: TransactionGuard;
}

export type Work<Tx, T> = (transaction: Transaction<Tx>) => MaybePromise<T>;

/** All that differs between databases. */
export interface Driver<Tx> {
  /** What a SELECT needs at its end to lock its rows. */
  readonly forUpdate: string;
  /** It may call `work` again, after a rollback that a repeat can mend. */
  transaction<T>(work: Work<Tx, T>): MaybePromise<T>;
  /** A transaction in which `skald_format` exists, and during which no other replica makes or changes tables. */
  changeTables<T>(work: Work<Tx, T>): MaybePromise<T>;
  /** Runs SQL in a transaction that is open already. */
  connectionOf(tx: Tx): Connection<Tx>;
  /** Throws unless a caller's own connection is inside a transaction. */
  requireTransaction(tx: Tx): MaybePromise<unknown>;
}
