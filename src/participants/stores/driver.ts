import type { MaybePromise } from "../../runtime/maybe-promise.js";

export type Parameter = string | number | null;
export type Columns = Record<string, unknown>;

/** An open transaction. */
export interface Connection<Tx> {
  readonly tx: Tx;
  all(sql: string, ...parameters: Parameter[]): MaybePromise<Columns[]>;
  /** Returns the number of rows changed. */
  run(sql: string, ...parameters: Parameter[]): MaybePromise<number>;
}

/** All that differs between databases. */
export interface Driver<Tx> {
  /** What a SELECT needs at its end to lock its rows. */
  readonly forUpdate: string;
  transaction<T>(work: (connection: Connection<Tx>) => MaybePromise<T>): MaybePromise<T>;
  /** Runs SQL in a transaction that is open already. */
  connectionOf(tx: Tx): Connection<Tx>;
  /** Throws unless a caller's own connection is inside a transaction. */
  requireTransaction(tx: Tx): MaybePromise<unknown>;
  /** Makes `skald_format` if it is missing, and keeps other replicas from making tables until the transaction ends. */
  lockFormats(connection: Connection<Tx>): MaybePromise<unknown>;
}
