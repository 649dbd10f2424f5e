import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import type { Pool } from "pg";
import { postgres, SkaldError, type SqliteHandle, type Store, sqlite } from "../index.js";
import { isPostgres, query, type Tx } from "./sql.js";
import { Connection, Handle } from "./sqlite-handles.js";

/** One service's or outside system's own database. */
export interface DatabaseSpec {
  readonly name: string;
  /** Raise it with any change to `create`. */
  readonly format: number;
  /** Makes the tables and their first rows. */
  create(tx: Tx): Promise<unknown>;
}

/** With neither, the databases are in memory. */
export interface Location {
  readonly dataDir?: string;
  readonly postgresUrl?: string;
  readonly shareTransactions?: boolean;
}

/**
 * One process may hold all eight pools, and PostgreSQL takes 100 connections by default. A store leaves one of each pool
 * to other code, of which the bookstore has none, so it uses four.
 */
const connectionsPerDatabase = 5;

/** Opens each database when it is first needed, so that a process touches only those of its own services. */
export class Databases {
  readonly #location: Location;
  readonly #stores = new Map<string, Promise<Store<Tx>>>();
  readonly #handles = new Map<string, SqliteHandle | undefined>();
  readonly #closers: (() => unknown)[] = [];
  #closed = false;

  constructor(location: Location) {
    this.#location = location;
  }

  async store(spec: DatabaseSpec): Promise<Store<Tx>> {
    if (this.#closed) throw new Error("the bookstore is closed");
    const opening = this.#stores.get(spec.name) ?? this.#open(spec);
    this.#stores.set(spec.name, opening);
    return opening;
  }

  async transaction<T>(
    spec: DatabaseSpec,
    work: (tx: Tx) => Promise<T>,
    options?: { idempotent: boolean },
  ): Promise<T> {
    return (await this.store(spec)).transaction(work, options);
  }

  /** For reading outside a transaction, while nothing else uses the database. */
  async sqliteHandle(spec: DatabaseSpec): Promise<SqliteHandle> {
    await this.store(spec);
    const handle = this.#handles.get(spec.name);
    if (!handle) throw new Error(`the ${spec.name} database is not on SQLite`);
    return handle;
  }

  async close(): Promise<void> {
    this.#closed = true;
    await Promise.allSettled(this.#stores.values());
    await Promise.all(this.#closers.splice(0).map((close) => close()));
    // libsql frees the memory of query results only between turns of the event loop.
    await nextTurn();
  }

  async #open(spec: DatabaseSpec): Promise<Store<Tx>> {
    const { postgresUrl, shareTransactions } = this.#location;
    let close: (() => unknown) | undefined;
    try {
      const opened = await (postgresUrl
        ? openPostgres(postgresUrl, spec, shareTransactions)
        : openSqlite(this.#location.dataDir, spec));
      close = opened.close;
      await opened.store.transaction((tx) => createOnce(tx, spec));
      opened.created?.();
      this.#closers.push(close);
      this.#handles.set(spec.name, opened.handle);
      return opened.store;
    } catch (error) {
      this.#stores.delete(spec.name);
      await close?.();
      throw error;
    }
  }
}

interface Opened {
  readonly store: Store<Tx>;
  readonly handle?: SqliteHandle;
  readonly close: () => unknown;
  /** Called once the tables are there. */
  readonly created?: () => void;
}

/** The in-memory databases of closed bookstores. A search for faults opens thousands, one after another. */
const spares = new WeakMap<DatabaseSpec, Connection[]>();

async function openSqlite(dataDir: string | undefined, spec: DatabaseSpec): Promise<Opened> {
  const spare = spares.get(spec) ?? [];
  spares.set(spec, spare);
  const connection = (dataDir ? undefined : spare.pop()) ?? (await connectSqlite(dataDir, spec));
  const handle = new Handle(connection);
  const close = (): void => {
    handle.open = false;
    if (connection.reset()) spare.push(connection);
    else connection.close();
  };
  return { store: sqlite(handle), handle, close, created: dataDir ? undefined : () => connection.rememberAsNew() };
}

async function connectSqlite(dataDir: string | undefined, { name }: DatabaseSpec): Promise<Connection> {
  const { default: Database } = await import("libsql");
  if (!dataDir) return new Connection(new Database(":memory:"));
  mkdirSync(dataDir, { recursive: true });
  const file = join(dataDir, `${name}.db`);
  return new Connection(new Database(file), new Database(file));
}

/** Beside the URL's database `shop`, makes and opens `shop_ordering`, `shop_inventory` and so on. */
async function openPostgres(address: string, { name }: DatabaseSpec, shareTransactions?: boolean): Promise<Opened> {
  if (!URL.canParse(address) || !/^postgres(ql)?:/.test(address)) {
    throw new SkaldError("invalid", "the PostgreSQL URL must look like postgres://user:password@host:5432/database");
  }
  const { default: pg } = await import("pg");
  const types = new pg.TypeOverrides();
  types.setTypeParser(pg.types.builtins.INT8, Number);
  const connect = (url: URL): Pool =>
    new pg.Pool({ connectionString: url.href, max: connectionsPerDatabase, connectionTimeoutMillis: 30_000, types });

  const url = new URL(address);
  const database = `${decodeURIComponent(url.pathname.slice(1)) || "bookstore"}_${name}`;
  // PostgreSQL cuts a longer name short without an error, and two services could end up in one database.
  if (Buffer.byteLength(database) > 63) throw new SkaldError("invalid", `the database name ${database} is too long`);
  const server = connect(url).on("error", () => {});
  const exists = async (): Promise<boolean> =>
    (await server.query("SELECT FROM pg_database WHERE datname = $1", [database])).rowCount === 1;
  try {
    if (!(await exists())) await server.query(`CREATE DATABASE ${pg.escapeIdentifier(database)}`);
  } catch (error) {
    // Another replica may have made it first.
    if (!(await exists())) throw error;
  } finally {
    await server.end();
  }
  url.pathname = encodeURIComponent(database);
  const pool = connect(url);
  return { store: postgres(pool, { shareTransactions }), close: () => pool.end() };
}

async function createOnce(tx: Tx, spec: DatabaseSpec): Promise<void> {
  // Replicas start at the same moment. On SQLite the transaction itself keeps them apart.
  if (isPostgres(tx)) await query(tx, "SELECT pg_advisory_xact_lock(1)");
  await query(tx, "CREATE TABLE IF NOT EXISTS bookstore_format (version INTEGER NOT NULL)");
  const [found] = await query<{ version: number }>(tx, "SELECT version FROM bookstore_format");
  if (!found) {
    await spec.create(tx);
    await query(tx, "INSERT INTO bookstore_format VALUES (?)", spec.format);
  } else if (found.version !== spec.format) {
    const problem = `the ${spec.name} database has format ${found.version}, and this bookstore knows only ${spec.format}`;
    throw new SkaldError("invalid", problem);
  }
}
