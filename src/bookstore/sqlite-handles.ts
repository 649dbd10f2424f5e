import type Libsql from "libsql";
import type { SqliteHandle } from "../index.js";

type Statement = ReturnType<SqliteHandle["prepare"]>;

const maxCachedStatements = 200;
const transactionsPerCheckpoint = 200;

/** libsql frees a statement, and with the last one its database, only when the garbage collector gets to it. */
export class Connection {
  readonly db: Libsql.Database;
  readonly #statements = new Map<string, Statement>();
  /** The tables of a new in-memory database. Each has a temporary copy of its first rows. */
  #firstTables: string[] | undefined;

  /** A second connection to the same file. */
  readonly #checkpointer: Libsql.Database | undefined;
  #transactions = 0;

  constructor(db: Libsql.Database, checkpointer?: Libsql.Database) {
    this.db = db;
    this.#checkpointer = checkpointer;
    if (checkpointer) db.exec("PRAGMA wal_autocheckpoint = 0");
  }

  /**
   * The bookstore's processes share its files. In libsql's SQLite, which is older than 3.51.3, a checkpoint that meets
   * another process's write can corrupt the file, so each is made while this process holds the write lock.
   */
  exec(sql: string): void {
    this.db.exec(sql);
    if (
      !sql.endsWith("BEGIN IMMEDIATE") ||
      !this.#checkpointer ||
      ++this.#transactions % transactionsPerCheckpoint !== 0
    )
      return;
    try {
      this.#checkpointer.exec("PRAGMA wal_checkpoint(PASSIVE)");
    } finally {
      this.db.exec("ROLLBACK");
    }
    // Only a transaction that begins after the checkpoint starts the log anew.
    this.db.exec(sql);
  }

  close(): void {
    this.#checkpointer?.close();
    this.db.close();
  }

  prepare(sql: string): Statement {
    const statement = this.#statements.get(sql) ?? this.db.prepare(sql);
    if (this.#statements.size < maxCachedStatements) this.#statements.set(sql, statement);
    return statement;
  }

  /** Notes the present rows as those that `reset` brings back. */
  rememberAsNew(): void {
    if (this.#firstTables) return;
    this.#firstTables = this.#tables();
    for (const table of this.#firstTables) this.db.exec(`CREATE TEMP TABLE "new_${table}" AS SELECT * FROM "${table}"`);
  }

  /** Makes the database as good as new, which is far cheaper than opening another. Returns false if it cannot. */
  reset(): boolean {
    const first = this.#firstTables;
    if (!first) return false;
    // A store shuts the connection to other writes while one of its transactions waits.
    if (this.db.inTransaction) this.db.exec("ROLLBACK; PRAGMA query_only = false");
    for (const table of this.#tables().filter((name) => name !== "skald_format")) {
      const restores = first.includes(table);
      this.prepare(`${restores || table.startsWith("skald_") ? "DELETE FROM" : "DROP TABLE"} "${table}"`).run();
      if (restores) this.prepare(`INSERT INTO "${table}" SELECT * FROM "new_${table}"`).run();
    }
    return true;
  }

  #tables(): string[] {
    const tables = this.prepare(
      "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'",
    ).all();
    return (tables as { name: string }[]).map(({ name }) => name);
  }
}

/** One bookstore's use of a connection. Once closed, work left over from that bookstore cannot reach the next. */
export class Handle implements SqliteHandle {
  open = true;
  readonly #connection: Connection;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  get inTransaction(): boolean {
    return this.open && this.#connection.db.inTransaction;
  }

  exec(sql: string): void {
    this.#use().exec(sql);
  }

  prepare(sql: string): Statement {
    return this.#use().prepare(sql);
  }

  #use(): Connection {
    if (!this.open) throw new Error("the bookstore is closed");
    return this.#connection;
  }
}
