import { toPositiveMs } from "../../core/duration.js";
import { SkaldError } from "../../core/errors.js";
import { checkOptions } from "../../core/options.js";
import { andThen } from "../../runtime/maybe-promise.js";
import type { KeyOptions } from "../../transport/key-settings.js";
import { formatSql } from "./barrier-sql.js";
import type { Columns, Connection, Driver } from "./driver.js";
import { sqlStore } from "./sql-store.js";
import type { SqliteHandle } from "./sqlite-connection.js";
import { Writer } from "./sqlite-writer.js";
import { defaultStoreTimeout, type Store, type StoreOptions } from "./store.js";

export type { SqliteHandle };

const writers = new WeakMap<SqliteHandle, unknown>();

/** Keeps the barrier in a SQLite database. Sets it to WAL and `synchronous = FULL`. */
export function sqlite<Db extends SqliteHandle>(db: Db, options: StoreOptions & KeyOptions = {}): Store<Db> {
  return sqlStore(sqliteDriver(db, options), options);
}

export function sqliteDriver<Db extends SqliteHandle>(db: Db, options: StoreOptions & KeyOptions): Driver<Db> {
  if (typeof db?.prepare !== "function" || db.open !== true) {
    throw new SkaldError("invalid", "sqlite() needs an open database of better-sqlite3 or libsql");
  }
  checkOptions("a SQLite store", options, { timeout: true, keys: true, keysFile: true });
  const timeoutMs = toPositiveMs(options.timeout ?? defaultStoreTimeout, "timeout");
  const writer = (writers.get(db) as Writer<Db> | undefined) ?? new Writer(db);
  writers.set(db, writer);
  return {
    forUpdate: "",
    transaction: (work, sharing) => writer.transaction(work, timeoutMs, sharing),
    changeTables: (work) =>
      writer.transaction(
        (transaction) => andThen(transaction.run(formatSql.create), () => work(transaction)),
        timeoutMs,
      ),
    connectionOf: (tx) => writer.transactionOf(tx) ?? callersConnection(tx),
    requireTransaction(tx) {
      if (tx?.open && tx.inTransaction) return;
      throw new SkaldError("invalid", "join() needs a database on which a transaction has begun");
    },
  };
}

function callersConnection<Db extends SqliteHandle>(tx: Db): Connection<Db> {
  return {
    tx,
    all: (sql, ...parameters) => tx.prepare(sql).all(...parameters) as Columns[],
    run: (sql, ...parameters) => Number(tx.prepare(sql).run(...parameters).changes),
  };
}
