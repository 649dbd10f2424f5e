import type { Columns } from "./driver.js";
import { mendLibsql } from "./libsql.js";

/** The part of a better-sqlite3 or libsql database that Skald uses. */
export interface SqliteHandle {
  readonly open: boolean;
  readonly inTransaction: boolean;
  exec(sql: string): unknown;
  prepare(sql: string): SqliteStatement;
  unsafeMode?(on: boolean): unknown;
}

interface SqliteStatement {
  run(...parameters: unknown[]): { changes: number | bigint };
  // Not `get`: in libsql, a statement whose `get` has failed once fails ever after.
  all(...parameters: unknown[]): unknown[];
}

const minBusyTimeoutMs = 5000;
const maxCachedStatements = 128;

/** Begins and ends a handle's transactions, and keeps other code from writing into one. */
export class SqliteConnection<Db extends SqliteHandle> {
  readonly db: Db;
  readonly #statements = new Map<string, SqliteStatement>();
  #restoreBusyTimeout: string | undefined;
  #setQueryOnly = "PRAGMA query_only";
  /** No other connection can hold its lock then. */
  #inMemory = false;
  #begun = false;
  #shut = false;

  constructor(db: Db) {
    this.db = db;
    mendLibsql(db);
  }

  /** Whether a transaction has begun, and has not been seen to end. */
  get begun(): boolean {
    return this.#begun;
  }

  /** Returns false if another connection is writing. SQLite's own wait would block the process, that writer included. */
  begin(): boolean {
    if (this.#begun) this.rollBack();
    this.setShut(false);
    try {
      this.#restoreBusyTimeout ??= this.#configure();
      try {
        this.db.exec(this.#inMemory ? "BEGIN IMMEDIATE" : "PRAGMA busy_timeout = 0; BEGIN IMMEDIATE");
        this.#begun = true;
      } finally {
        if (!this.#inMemory) this.db.exec(this.#restoreBusyTimeout);
      }
    } catch (error) {
      if (String((error as { code?: unknown }).code).startsWith("SQLITE_BUSY")) return false;
      throw error;
    }
    return true;
  }

  commit(): void {
    this.setShut(false);
    this.exec("COMMIT");
    this.#begun = false;
  }

  rollBack(): void {
    if (this.#inTransaction) this.#insist("ROLLBACK");
    this.#begun = false;
  }

  /** Runs statements in the open transaction. */
  readonly use = <T>(statements: () => T, mayWrite = true): T => {
    // Some errors roll a transaction back. If a handler swallows one, what follows would commit by itself.
    if (!this.#inTransaction) throw new Error("the transaction ended early; a handler must not COMMIT or ROLLBACK");
    if (!this.#shut || !mayWrite) return statements();
    this.setShut(false);
    try {
      return statements();
    } finally {
      this.setShut(true);
    }
  };

  /**
   * While a transaction waits, any other code may use the same handle, and its write would be acknowledged and then
   * rolled back with the transaction. SQLite itself refuses it, since statements may be older than the store.
   */
  setShut(shut: boolean): void {
    if (shut !== this.#shut && this.db.open) this.#insist(`${this.#setQueryOnly} = ${shut}`);
    this.#shut = shut;
  }

  exec(sql: string): void {
    this.use(() => this.db.exec(sql));
  }

  prepare(sql: string): SqliteStatement {
    let statement = this.#statements.get(sql);
    if (statement) return statement;
    statement = this.db.prepare(sql);
    // Pruning's statements differ in length, and would pile up.
    if (this.#statements.size === maxCachedStatements) this.#statements.clear();
    this.#statements.set(sql, statement);
    return statement;
  }

  /**
   * better-sqlite3 refuses every statement, with a TypeError, while any code has an iterator open. A transaction that is
   * left open and writable for that would take in the application's own writes, and lose them.
   */
  #insist(sql: string): void {
    const { db } = this;
    try {
      db.exec(sql);
    } catch (error) {
      if (!db.unsafeMode || (error as Error).name !== "TypeError") throw error;
      db.unsafeMode(true);
      try {
        db.exec(sql);
      } finally {
        db.unsafeMode(false);
      }
    }
  }

  #configure(): string {
    const { db } = this;
    const [{ timeout }] = db.prepare("PRAGMA busy_timeout").all() as [Columns];
    const setBusyTimeout = `PRAGMA busy_timeout = ${Math.max(Number(timeout), minBusyTimeoutMs)}`;
    db.exec(`${setBusyTimeout}; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL`);
    // This pragma takes effect when it is compiled, and to run it as well makes SQLite compile every statement anew.
    // SQLite does not promise the first, so it is tried.
    const [{ query_only: before }] = db.prepare("PRAGMA query_only").all() as [Columns];
    db.exec("EXPLAIN QUERY PLAN PRAGMA query_only = true");
    const [{ query_only: after }] = db.prepare("PRAGMA query_only").all() as [Columns];
    db.exec(`PRAGMA query_only = ${before}`);
    if (after !== before) this.#setQueryOnly = "EXPLAIN QUERY PLAN PRAGMA query_only";
    this.#inMemory = (db.prepare("PRAGMA database_list").all() as Columns[]).every(({ file }) => file === "");
    return setBusyTimeout;
  }

  /** libsql aborts the process when a closed database is asked. */
  get #inTransaction(): boolean {
    return this.db.open && this.db.inTransaction;
  }
}
