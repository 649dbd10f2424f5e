import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { andThen, isPromise, type MaybePromise, orElse, within } from "../../runtime/maybe-promise.js";
import type { Columns, Transaction, Work } from "./driver.js";
import { mendLibsql } from "./libsql.js";
import { lendDatabase, SqliteGuard } from "./sqlite-tx.js";
import { TransactionGuard } from "./transaction-guard.js";

/** The part of a better-sqlite3 or libsql database that Skald uses. */
export interface SqliteHandle {
  readonly open: boolean;
  readonly inTransaction: boolean;
  exec(sql: string): unknown;
  prepare(sql: string): SqliteStatement;
}

interface SqliteStatement {
  run(...parameters: unknown[]): { changes: number | bigint };
  // Not `get`: in libsql, a statement whose `get` has failed once fails ever after.
  all(...parameters: unknown[]): unknown[];
}

const minBusyTimeoutMs = 5000;
/** Each commit blocks the process for an fsync, so a long queue of them must let timers and sockets in. */
const transactionsPerTurn = 16;

/** A handle has one transaction at a time, so all work on it takes turns here. */
export class Writer<Db extends SqliteHandle> {
  readonly #db: Db;
  readonly #statements = new Map<string, SqliteStatement>();
  #restoreBusyTimeout: string | undefined;
  #last: Promise<unknown> = Promise.resolve();
  #waiting = 0;
  #sinceTurn = 0;
  #begun = false;
  #shut = false;
  #present: Transaction<Db> | undefined;

  constructor(db: Db) {
    this.#db = db;
    mendLibsql(db);
  }

  transaction<T>(work: Work<Db, T>, timeoutMs: number): MaybePromise<T> {
    TransactionGuard.refuseNesting(this.#db);
    const atOnce = this.#waiting === 0 && !this.#present && this.#sinceTurn < transactionsPerTurn && this.#begin();
    const result = atOnce ? this.#run(work, timeoutMs) : this.#runInTurn(work, timeoutMs);
    if (isPromise(result)) {
      const leave = (): number => this.#waiting--;
      this.#waiting++;
      this.#last = Promise.resolve(result).then(leave, leave);
    }
    return result;
  }

  /** The transaction that `tx` is lent for, while that lasts. */
  transactionOf(tx: Db): Transaction<Db> | undefined {
    return this.#present?.tx === tx ? this.#present : undefined;
  }

  async #runInTurn<T>(work: Work<Db, T>, timeoutMs: number): Promise<T> {
    const deadline = performance.now() + timeoutMs;
    await this.#last;
    if (this.#sinceTurn >= transactionsPerTurn) {
      this.#sinceTurn = 0;
      await nextTurn();
    }
    while (performance.now() < deadline) {
      if (!this.#present && this.#begin()) return this.#run(work, timeoutMs);
      await sleep(1 + Math.random() * 4);
    }
    throw new Error(`the database stayed locked for more than ${timeoutMs} ms`);
  }

  /** Returns false if another connection is writing. SQLite's own wait would block the process, that writer included. */
  #begin(): boolean {
    if (this.#begun) this.#rollBack();
    try {
      this.#restoreBusyTimeout ??= this.#configure();
      try {
        this.#db.exec("PRAGMA busy_timeout = 0; BEGIN IMMEDIATE");
        this.#begun = true;
      } finally {
        this.#db.exec(this.#restoreBusyTimeout);
      }
    } catch (error) {
      if (String((error as { code?: unknown }).code).startsWith("SQLITE_BUSY")) return false;
      throw error;
    }
    this.#sinceTurn++;
    return true;
  }

  #configure(): string {
    const [{ timeout }] = this.#db.prepare("PRAGMA busy_timeout").all() as [Columns];
    const setBusyTimeout = `PRAGMA busy_timeout = ${Math.max(Number(timeout), minBusyTimeoutMs)}`;
    this.#db.exec(`${setBusyTimeout}; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL`);
    return setBusyTimeout;
  }

  #run<T>(work: Work<Db, T>, timeoutMs: number): MaybePromise<T> {
    const use = <R>(statements: () => R, mayWrite = true): R => this.#use(statements, mayWrite);
    const guard = new SqliteGuard(this.#db, use);
    const own = <R>(statements: () => R): R => guard.sendOwn(() => use(statements));
    const transaction: Transaction<Db> = {
      guard,
      tx: lendDatabase(this.#db, guard),
      all: (sql, ...parameters) => own(() => this.#prepare(sql).all(...parameters) as Columns[]),
      run: (sql, ...parameters) => own(() => Number(this.#prepare(sql).run(...parameters).changes)),
    };
    const commit = (value: T): T => {
      this.#setShut(false);
      use(() => this.#db.exec("COMMIT"));
      guard.end("committed");
      this.#begun = false;
      this.#present = undefined;
      return value;
    };
    this.#present = transaction;
    return orElse(
      () => {
        const result = andThen(work(transaction), (value) => andThen(guard.finish(timeoutMs / 2), () => value));
        if (!isPromise(result)) return commit(result);
        const limited = within(result, timeoutMs, "the transaction");
        // Should shutting fail, nothing else waits for it.
        limited.catch(() => {});
        this.#setShut(true);
        return limited.then(commit);
      },
      (error) => {
        const wasShut = this.#shut;
        guard.end("rolledBack");
        this.#present = undefined;
        this.#rollBack();
        throw wasShut && (error as { code?: unknown })?.code === "SQLITE_READONLY" ? bareWrite(error) : error;
      },
    );
  }

  /** Runs statements in the present transaction. Opening it for writes makes SQLite compile every statement anew. */
  #use<T>(statements: () => T, mayWrite: boolean): T {
    // Some errors roll a transaction back. If a handler swallows one, what follows would commit by itself.
    if (!this.#inTransaction) throw new Error("the transaction ended early; a handler must not COMMIT or ROLLBACK");
    if (!this.#shut || !mayWrite) return statements();
    this.#setShut(false);
    try {
      return statements();
    } finally {
      this.#setShut(true);
    }
  }

  /**
   * While a transaction waits, any other code may use the same handle, and its write would be acknowledged and then
   * rolled back with the transaction. SQLite itself refuses it, since statements may be older than the store.
   */
  #setShut(shut: boolean): void {
    if (shut !== this.#shut && this.#db.open) this.#db.exec(`PRAGMA query_only = ${shut}`);
    this.#shut = shut;
  }

  #rollBack(): void {
    if (this.#inTransaction) this.#db.exec("ROLLBACK");
    this.#setShut(false);
    this.#begun = false;
  }

  /** libsql aborts the process when a closed database is asked. */
  get #inTransaction(): boolean {
    return this.#db.open && this.#db.inTransaction;
  }

  #prepare(sql: string): SqliteStatement {
    const statement = this.#statements.get(sql) ?? this.#db.prepare(sql);
    // Pruning's statements differ in length, and would pile up.
    if (this.#statements.size < 32) this.#statements.set(sql, statement);
    return statement;
  }
}

function bareWrite(cause: unknown): Error {
  return new Error("after an await, a handler can write only through tx and statements prepared from it", { cause });
}
