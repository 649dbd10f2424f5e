import type { MaybePromise } from "../../runtime/maybe-promise.js";
import type { TransactionGuard } from "./transaction-guard.js";

export type Parameter = string | number | null;
export type Columns = Record<string, unknown>;

export interface Statement {
  readonly sql: string;
  readonly parameters: Parameter[];
  readonly wantsRows?: boolean;
}

export interface StatementResult {
  readonly rows: Columns[];
  /** Of the rows that it changed. */
  readonly count: number;
}

export const noResult: StatementResult = Object.freeze({ rows: [], count: 0 });

export const endedByHandler = "the handler ended the barrier's transaction; it must not COMMIT or ROLLBACK";

/** Asked when work that has waited is about to begin. If it gives an error, the work fails with that, and costs nothing. */
export type Unwanted = () => Error | undefined;

/** Describes work that may share its commit with other work, because to run it again does no harm, even after it has committed. */
export interface Sharing {
  /** Work of one kind is expected to take about as long each time. */
  readonly kind: string;
  /** Names the row that `first` claims or locks. */
  readonly key?: string;
  /** Is run before the work, so that a driver can send it along with BEGIN. */
  readonly first?: Statement;
  /** The work is likely to take the barrier's savepoint right after `first`. */
  readonly mayRollBack?: boolean;
  /** Its result would differ in a repeat, so it shares only a commit whose outcome is always known. */
  readonly tellsOfChange?: boolean;
  readonly unwanted?: Unwanted;
}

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
  /** The result of the work's `first` statement. */
  first: StatementResult;
  /** Whether the driver has taken the barrier's savepoint already. */
  readonly hasSavepoint: boolean;
  /** Runs the work's last statement, perhaps only along with COMMIT. Unless it changes a row, the transaction fails. */
  runLast(statement: Statement): void;
}

export type Work<Tx, T> = (transaction: Transaction<Tx>) => MaybePromise<T>;

/** All that differs between databases. */
export interface Driver<Tx> {
  /** What a SELECT needs at its end to lock its rows. */
  readonly forUpdate: string;
  /**
   * Does as the barrier's `find`, and also sets the row to `claimed` if it is in a given state. It gives the row as it
   * was, and in `reclaimed` the number of rows changed. Absent where a second statement costs no round trip.
   */
  readonly findAndReclaim?: string;
  /** How much work waits for its turn. Absent where work that has waited ends together anyway. */
  readonly backlog?: number;
  /** It may call `work` again, after a rollback that a repeat can mend. */
  transaction<T>(work: Work<Tx, T>, sharing?: Sharing): MaybePromise<T>;
  /** A transaction in which `skald_format` exists, and during which no other replica makes or changes tables. */
  changeTables<T>(work: Work<Tx, T>): MaybePromise<T>;
  /** Runs SQL in a transaction that is open already. */
  connectionOf(tx: Tx): Connection<Tx>;
  /** Throws unless a caller's own connection is inside a transaction. */
  requireTransaction(tx: Tx): MaybePromise<unknown>;
}
