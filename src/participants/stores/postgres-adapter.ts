import type { KeyOptions } from "../../transport/key-settings.js";
import type { Columns, Parameter, Statement, StatementResult } from "./driver.js";
import type { Turn } from "./postgres-turn.js";
import type { StoreOptions } from "./store.js";
import type { Guard } from "./transaction-guard.js";

/** What lets an adapter that pipelines begin a transaction on a connection that is still committing the one before. */
export interface Queued {
  readonly turn: Turn;
  readonly timeoutMs: number;
  /** The statements of the transaction's first `pipeline`. */
  readonly opening: readonly Statement[];
}

/** What Skald needs of a PostgreSQL library. `Tx` is that library's transaction. */
export interface PostgresAdapter<Tx extends object> {
  /** Stands for the pool. Stores with the same one share its connections, and cannot nest their transactions. */
  readonly pool: object;
  /** How many connections the pool opens at most. */
  readonly poolSize: number;
  /** Begins a transaction, commits it if `work` resolves, and rolls it back if `work` rejects. `queued` is for Skald's own use. */
  transaction<T>(work: (tx: Tx) => Promise<T>, queued?: Queued): Promise<T>;
  /** Runs one statement with the parameters `$1`, `$2` and so on, and returns its rows with their names unchanged. */
  all(tx: Tx, sql: string, parameters: Parameter[]): PromiseLike<Columns[]>;
  /** The same, but returns the number of rows changed. */
  run(tx: Tx, sql: string, parameters: Parameter[]): PromiseLike<number>;
  /** Returns what a handler gets in place of `tx`. It must send every statement through the guard. */
  lend(tx: Tx, guard: Guard): Tx;
  /** For Skald's own use. Sends statements with `$1` parameters in one round trip, and with `commit` ends the transaction in that one too. */
  pipeline?(tx: Tx, statements: readonly Statement[], commit: boolean): Promise<StatementResult[]>;
  /** Closes the transaction's connection at once. Without this, one that has gone silent stays taken until TCP gives it up. */
  drop?(tx: Tx): void;
  /** Whether every connection of the pool is taken, if the library can tell. */
  usedUp?(): boolean;
}

export const isolationLevels = ["read committed", "repeatable read", "serializable"] as const;

export interface PostgresOptions extends StoreOptions, KeyOptions {
  /** Default: the database's own. Serialization failures and deadlocks are retried at any level. */
  readonly isolation?: (typeof isolationLevels)[number];
  /** Under load, commands share transactions. A handler then sees the settings, locks and `now()` of those before it. */
  readonly shareTransactions?: boolean;
}

/** The SQLSTATE for a prepared statement that the session does not know. */
export const lostStatement = "26000";

/** The SQLSTATE of a failed statement, through the wrappers of the common libraries. */
export function sqlStateOf(error: unknown, depth = 0): string | undefined {
  if (typeof error !== "object" || error === null || depth > 8) return undefined;
  const { code, originalCode, cause, meta, driverAdapterError } = error as Record<string, unknown>;
  // Prisma's own codes look like SQLSTATEs, and this one has lost the original.
  if (code === "P2034") return "40001";
  const own = [originalCode, code].find((each) => typeof each === "string" && /^(\d[\dA-Z]{4})$/.test(each));
  const inner = (each: unknown): string | undefined => sqlStateOf(each, depth + 1);
  return (own as string | undefined) ?? inner(cause) ?? inner(meta) ?? inner(driverAdapterError);
}
