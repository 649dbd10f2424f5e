import { join } from "node:path";
import BetterSqlite from "better-sqlite3";
import Libsql from "libsql";
import pg from "pg";
import { beforeAll, beforeEach, describe } from "vitest";
import { memory, postgres, sqlite } from "../../src/index.js";
import { cleanUp, describePostgres, type Postgres, startPostgres, tempDir } from "../support/index.js";

export function plainSql(tx, text) {
  if ("query" in tx) return tx.query(text).then(({ rows }) => rows);
  const statement = tx.prepare(text);
  return statement.reader ? statement.all() : (statement.run() ?? []);
}

/** That of the backend whose suite is running. */
let presentSql = plainSql;

/** Runs SQL with no parameters in a transaction of any of the stores. */
export function sql(tx, text) {
  return presentSql(tx, text);
}

export function openSqlite(Driver, file = join(tempDir(), "service.db")) {
  const db = new Driver(file);
  cleanUp(() => db.open && db.close());
  return db;
}

export function openPool(url, settings = {}) {
  const pool = new pg.Pool({ connectionString: url, ...settings });
  cleanUp(() => pool.end());
  return pool;
}

async function byHand(tx, work) {
  await plainSql(tx, "BEGIN");
  try {
    await work(tx);
    await plainSql(tx, "COMMIT");
  } catch (error) {
    await plainSql(tx, "ROLLBACK");
    throw error;
  }
}

const plain = { sql: plainSql, write: (tx, what) => plainSql(tx, `INSERT INTO effects VALUES ('${what}')`) };

// A backend is one library: how a service connects with it, writes an effect, and nests a transaction.

function sqliteBackend(name, Driver) {
  const connect = (file, options) => {
    const db = openSqlite(Driver, file);
    return { db, store: sqlite(db, options), ownTransaction: (work) => byHand(db, work) };
  };
  return { name, dialect: "sqlite", connect, ...plain, nest: (tx, work) => tx.transaction(work)(tx) };
}

const pgBackend = {
  name: "PostgreSQL",
  dialect: "postgres",
  connect(url, options, max) {
    const db = openPool(url, { max });
    const ownTransaction = async (work) => {
      const client = await db.connect();
      await byHand(client, work).finally(() => client.release());
    };
    return { db, store: postgres(db, options), ownTransaction };
  },
  ...plain,
};

export const sqliteDrivers = [
  ["better-sqlite3", BetterSqlite],
  ["libsql", Libsql],
];

let backends = [...sqliteDrivers.map(([name, Driver]) => sqliteBackend(name, Driver)), pgBackend];

/** Makes the suites that are declared from now on run on other libraries. */
export function useBackends(others) {
  backends = others;
}

/** A list of effects that commits and rolls back with the store's transactions. `place` is a file or a URL. */
export async function databaseOn(backend, place) {
  const connect = (options?, poolSize?) => backend.connect(place, options, poolSize);
  const { store, ...first } = connect();
  await store.transaction((tx) => backend.sql(tx, "CREATE TABLE effects (what TEXT)"));
  const read = () => store.transaction((tx) => backend.sql(tx, "SELECT what FROM effects"));
  return {
    ...first,
    store,
    place,
    connect,
    replica: (options?) => connect(options).store,
    write: backend.write,
    effects: async () => (await read()).map((row) => row.what),
  };
}

export function sqliteDatabase(Driver, file = join(tempDir(), "service.db")) {
  return databaseOn(sqliteBackend("", Driver), file);
}

export function postgresDatabase(url) {
  return databaseOn(pgBackend, url);
}

/**
 * Declares a suite once for each SQL store. `open()` gives an empty database, and its `replica()` another connection.
 * The suite's third argument is the backend, with its `server()` on PostgreSQL.
 */
export function describeSqlStores(suite) {
  for (const backend of backends) {
    const onPostgres = backend.dialect === "postgres";
    (onPostgres ? describePostgres : describe)(backend.name, () => {
      let server: Postgres;
      beforeAll(async () => {
        if (onPostgres) server = await startPostgres();
      });
      beforeEach(() => {
        presentSql = backend.sql;
        return () => {
          presentSql = plainSql;
        };
      });
      const place = async () => (onPostgres ? server.createDatabase() : join(tempDir(), "service.db"));
      suite(async () => databaseOn(backend, await place()), true, { ...backend, server: () => server });
    });
  }
}

/** The same, and for the memory store, where the suite's second argument says that nothing rolls back. */
export function describeStores(suite) {
  describeSqlStores(suite);
  describe("memory", () =>
    suite(async () => {
      const effects = [];
      const store = memory();
      return { store, replica: () => store, write: (_, what) => effects.push(what), effects: async () => effects };
    }, false));
}
