import { is, type RelationalSchemaConfig, type TablesRelationalConfig } from "drizzle-orm";
import { BetterSQLiteSession, BetterSQLiteTransaction } from "drizzle-orm/better-sqlite3/session";
import { NodePgSession, NodePgTransaction } from "drizzle-orm/node-postgres/session";
import type { Pool } from "pg";
import { SkaldError } from "../../core/errors.js";
import type { Connection, Driver, Work } from "./driver.js";
import { pgAdapter } from "./postgres.js";
import type { PostgresOptions } from "./postgres-adapter.js";
import { PostgresDriver } from "./postgres-driver.js";
import { sqlStore } from "./sql-store.js";
import { type SqliteHandle, sqliteDriver } from "./sqlite.js";
import type { Store } from "./store.js";
import type { Guard } from "./transaction-guard.js";

/** By shape, since Drizzle's classes have one type under `import` and another under `require`. */
export interface DrizzleDatabase {
  readonly $client: unknown;
  transaction(...parameters: never[]): unknown;
}

/** The type of `tx`: what the database's own `transaction` passes to its callback. */
export type DrizzleTransaction<Db> = Db extends { transaction(work: (tx: infer Tx) => never): unknown } ? Tx : never;

type Method = (...parameters: unknown[]) => unknown;
type Members = Record<string, Method>;

/** The members that Drizzle keeps out of its types. */
interface Internals {
  readonly dialect: object;
  readonly session: { readonly client: unknown };
  readonly _: Partial<RelationalSchemaConfig<TablesRelationalConfig>>;
}

type TransactionClass = new (...parameters: never[]) => object;

/** Keeps the barrier in the database of Drizzle's `node-postgres` or `better-sqlite3` driver. */
export function drizzle<Db extends DrizzleDatabase>(
  db: Db,
  options: PostgresOptions = {},
): Store<DrizzleTransaction<Db>> {
  return sqlStore(driverFor(db as unknown as Internals, options) as Driver<DrizzleTransaction<Db>>, options);
}

function driverFor(db: Internals, options: PostgresOptions): Driver<unknown> {
  const client = db?.session?.client;
  if (is(db?.session, NodePgSession)) {
    const driver = new PostgresDriver(pgAdapter(client as Pool, "drizzle()"), options);
    return throughDrizzle(driver, (lent, guard) => {
      const tx = transactionOn(db, lent, guard, NodePgTransaction);
      tx.transaction = (work) => guard.nest(() => (work as Method)(tx));
      const { execute } = tx as { execute: Method };
      tx.execute = (query) => expectingUse(execute.call(tx, query) as Members, guard);
      return tx;
    });
  }
  if (is(db?.session, BetterSQLiteSession)) {
    return throughDrizzle(sqliteDriver(client as SqliteHandle, options), (lent, guard) => {
      const tx = transactionOn(db, lent, guard, BetterSQLiteTransaction.bind(null, "sync"));
      tx.transaction = (work) => (lent as unknown as { transaction(work: unknown): Method }).transaction(work)(tx);
      return tx;
    });
  }
  throw new SkaldError(
    "invalid",
    "drizzle() needs a database of drizzle-orm/node-postgres or drizzle-orm/better-sqlite3",
  );
}

/** The same driver, whose `tx` is a Drizzle transaction around the lent client. */
function throughDrizzle<Client>(driver: Driver<Client>, wrap: (lent: Client, guard: Guard) => object): Driver<unknown> {
  const clientOf = (tx: unknown): Client => {
    const client = (tx as Partial<Internals> | undefined)?.session?.client;
    if (!client) throw new SkaldError("invalid", "join() needs a transaction of Drizzle");
    return client as Client;
  };
  const wrapping =
    <T>(work: Work<unknown, T>): Work<Client, T> =>
    (transaction) =>
      work({ ...transaction, tx: wrap(transaction.tx, transaction.guard) });
  return {
    forUpdate: driver.forUpdate,
    findAndReclaim: driver.findAndReclaim,
    get backlog() {
      return driver.backlog;
    },
    transaction: (work, sharing) => driver.transaction(wrapping(work), sharing),
    changeTables: (work) => driver.changeTables(wrapping(work)),
    connectionOf: (tx): Connection<unknown> => ({ ...driver.connectionOf(clientOf(tx)), tx }),
    requireTransaction: (tx) => driver.requireTransaction(clientOf(tx)),
  };
}

/** Each way to begin a write, and the dialect's method that turns it into SQL. */
const writes = { insert: "buildInsertQuery", update: "buildUpdateQuery", delete: "buildDeleteQuery" };

/** A transaction with the database's own schema, casing, logger and cache. */
function transactionOn(db: Internals, client: unknown, guard: Guard, Transaction: TransactionClass): Members {
  const session = Object.assign(Object.create(db.session), { client });
  const tx: Members = Reflect.construct(Transaction, [db.dialect, session, db._.schema && db._]);
  tellAfter(tx, "with", (withCtes) => trackWrites(withCtes as Members, guard));
  trackWrites(tx, guard);
  return tx;
}

function trackWrites(source: Members, guard: Guard): void {
  for (const [begin, build] of Object.entries(writes)) {
    tellAfter(source, begin, (builder) => trackWrite(builder as { dialect: Members; session: Members }, build, guard));
  }
}

/** The write gets a dialect and a session of its own, which each later stage of its builder is handed. */
function trackWrite(builder: { dialect: Members; session: Members }, build: string, guard: Guard): void {
  let uses = 0;
  const count = (change: number) => (): void => {
    uses += change;
    if (uses > 0) guard.used(builder);
    else guard.built(builder);
  };
  builder.dialect = Object.create(builder.dialect);
  builder.session = Object.create(builder.session);
  // What is built and not made into text has become part of another query. Text alone is what `toSQL()` asks for.
  tellAfter(builder.dialect, build, count(1));
  tellAfter(builder.dialect, "sqlToQuery", count(-1));
  tellAfter(builder.session, "prepareQuery", count(1));
  guard.built(builder);
}

function expectingUse(query: Members, guard: Guard): Members {
  guard.built(query);
  tellAfter(query, "execute", () => guard.used(query));
  return query;
}

function tellAfter(target: Members, name: string, tell: (result: unknown) => void): void {
  const method = target[name] as Method;
  target[name] = (...parameters) => {
    const result = method.apply(target, parameters);
    tell(result);
    return result;
  };
}
