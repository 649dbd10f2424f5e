import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { toPositiveMs } from "../../core/duration.js";
import { SkaldError } from "../../core/errors.js";
import { andThen, isPromise, type MaybePromise, orElse, within } from "../../runtime/maybe-promise.js";
import { formatSql } from "./barrier-sql.js";
import type { Columns, Connection } from "./driver.js";
import { sqlStore } from "./sql-store.js";
import { defaultStoreTimeout, type Store, type StoreOptions } from "./store.js";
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

type Work<Db, T> = (connection: Connection<Db>) => MaybePromise<T>;

const minBusyTimeoutMs = 5000;
/** Each commit blocks the process for an fsync, so a long queue of them must let timers and sockets in. */
const transactionsPerTurn = 16;

const writers = new WeakMap<SqliteHandle, unknown>();

/** Keeps the barrier in a SQLite database. Sets it to WAL and `synchronous = FULL`. */
export function sqlite<Db extends SqliteHandle>(db: Db, options: StoreOptions = {}): Store<Db> {
  if (typeof db?.prepare !== "function" || db.open !== true) {
    throw new SkaldError("invalid", "sqlite() needs an open database of better-sqlite3 or libsql");
  }
  const timeoutMs = toPositiveMs(options.timeout ?? defaultStoreTimeout, "timeout");
  const writer = (writers.get(db) as Writer<Db> | undefined) ?? new Writer(db);
  writers.set(db, writer);
  return sqlStore({
    forUpdate: "",
    transaction: (work) => writer.transaction(work, timeoutMs),
    connectionOf: (tx) => ({
      tx,
      all: (sql, ...parameters) => tx.prepare(sql).all(...parameters) as Columns[],
      run: (sql, ...parameters) => Number(tx.prepare(sql).run(...parameters).changes),
    }),
    requireTransaction(tx) {
      if (tx?.open && tx.inTransaction) return;
      throw new SkaldError("invalid", "join() needs a database on which a transaction has begun");
    },
    lockFormats: ({ run }) => run(formatSql.create),
  });
}

/** A handle has one transaction at a time, so all work on it takes turns here. */
class Writer<Db extends SqliteHandle> {
  readonly #db: Db;
  readonly #statements = new Map<string, SqliteStatement>();
  #restoreBusyTimeout: string | undefined;
  #last: Promise<unknown> = Promise.resolve();
  #waiting = 0;
  #sinceTurn = 0;
  #insideWork = false;
  #begun = false;

  constructor(db: Db) {
    this.#db = db;
  }

  transaction<T>(work: Work<Db, T>, timeoutMs: number): MaybePromise<T> {
    if (this.#insideWork) throw new Error("a transaction cannot begin inside another on the same database; use its tx");
    const atOnce = this.#waiting === 0 && this.#sinceTurn < transactionsPerTurn && this.#begin();
    const result = atOnce ? this.#run(work, timeoutMs) : this.#runInTurn(work, timeoutMs);
    if (isPromise(result)) {
      const leave = (): number => this.#waiting--;
      this.#waiting++;
      this.#last = Promise.resolve(result).then(leave, leave);
    }
    return result;
  }

  async #runInTurn<T>(work: Work<Db, T>, timeoutMs: number): Promise<T> {
    const deadline = performance.now() + timeoutMs;
    await this.#last;
    if (this.#sinceTurn >= transactionsPerTurn) {
      this.#sinceTurn = 0;
      await nextTurn();
    }
    while (performance.now() < deadline) {
      if (this.#begin()) return this.#run(work, timeoutMs);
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
    const guard = new TransactionGuard();
    const statement = (sql: string): SqliteStatement => {
      guard.check();
      // Some errors roll a transaction back. If a handler swallows one, what follows would commit by itself.
      if (!this.#inTransaction) throw new Error("the transaction ended early; a handler must not COMMIT or ROLLBACK");
      return this.#prepare(sql);
    };
    const connection: Connection<Db> = {
      tx: guard.lend(this.#db),
      all: (sql, ...parameters) => statement(sql).all(...parameters) as Columns[],
      run: (sql, ...parameters) => Number(statement(sql).run(...parameters).changes),
    };
    const commit = (value: T): T => {
      guard.end();
      this.#db.exec("COMMIT");
      this.#begun = false;
      return value;
    };
    return orElse(
      () => {
        const result = this.#enter(work, connection);
        return andThen(isPromise(result) ? within(result, timeoutMs, "the transaction") : result, commit);
      },
      (error) => {
        guard.end();
        this.#rollBack();
        throw error;
      },
    );
  }

  #enter<T>(work: Work<Db, T>, connection: Connection<Db>): MaybePromise<T> {
    this.#insideWork = true;
    try {
      return work(connection);
    } finally {
      this.#insideWork = false;
    }
  }

  #rollBack(): void {
    if (this.#inTransaction) this.#db.exec("ROLLBACK");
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
