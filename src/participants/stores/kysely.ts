import {
  CompiledQuery,
  type DatabaseConnection,
  type Kysely,
  type KyselyPlugin,
  PostgresDialect,
  type QueryExecutor,
  type QueryResult,
  Transaction,
} from "kysely";
import type { Pool, PoolClient } from "pg";
import { SkaldError } from "../../core/errors.js";
import type { Columns, Parameter } from "./driver.js";
import { ignoreError } from "./pg-lease.js";
import { describePool, watchClients } from "./postgres.js";
import type { PostgresOptions } from "./postgres-adapter.js";
import { postgresStore } from "./postgres-driver.js";
import type { Store } from "./store.js";
import type { Guard } from "./transaction-guard.js";

/** By shape, since Kysely's classes have one type under `import` and another under `require`. */
export interface KyselyDatabase {
  readonly isTransaction: boolean;
  transaction(): unknown;
}

/** The type of `tx`, which for a `Kysely<DB>` is `Transaction<DB>`. */
export type KyselyTransaction<Db> = Db extends { transaction(): { execute(work: (tx: infer Tx) => never): unknown } }
  ? Tx
  : never;

/** Keeps the barrier in Kysely's PostgreSQL database. `pool` is the one that its `PostgresDialect` was given. */
export function kysely<Db extends KyselyDatabase>(
  db: Db,
  pool: Pool,
  options: PostgresOptions = {},
): Store<KyselyTransaction<Db>> {
  return storeOn(db as unknown as Kysely<unknown>, pool, options) as Store<unknown> as Store<KyselyTransaction<Db>>;
}

function storeOn<DB>(db: Kysely<DB>, pool: Pool, options: PostgresOptions): Store<Transaction<DB>> {
  if (typeof db?.getExecutor !== "function" || db.isTransaction) {
    throw new SkaldError("invalid", "kysely() needs a Kysely database, and then the Pool of its PostgresDialect");
  }
  const ofPool = describePool(pool, "kysely(db, pool)");
  watchClients(pool, outliveErrors);
  const dialect = new PostgresDialect({ pool });
  const props = { config: { dialect }, dialect, driver: dialect.createDriver() };
  const query = (tx: Transaction<DB>, sql: string, parameters: Parameter[]): Promise<QueryResult<Columns>> =>
    tx.withoutPlugins().executeQuery<Columns>(CompiledQuery.raw(sql, parameters));
  return postgresStore<Transaction<DB>>(
    {
      ...ofPool,
      transaction: (work) => db.transaction().execute(work),
      all: async (tx, sql, parameters) => (await query(tx, sql, parameters)).rows,
      run: async (tx, sql, parameters) => Number((await query(tx, sql, parameters)).numAffectedRows ?? 0),
      lend(tx, guard) {
        const connection = guardedConnection(tx.withoutPlugins().getExecutor(), guard);
        const executor = db.getExecutor().withConnectionProvider({ provideConnection: (use) => use(connection) });
        const lendOn = (own: QueryExecutor): Transaction<DB> =>
          withSavepoints(new Transaction<DB>({ ...props, executor: own }), guard, lendOn);
        return lendOn(executor);
      },
    },
    options,
  );
}

/** Kysely does not listen on a client that it holds, so a server that goes away would end the process. */
function outliveErrors(client: PoolClient): void {
  client.on("error", ignoreError);
}

function guardedConnection(executor: QueryExecutor, guard: Guard): DatabaseConnection {
  return {
    executeQuery: async <Row>(query: CompiledQuery) => guard.send(query.sql, () => executor.executeQuery<Row>(query)),
    async *streamQuery<Row>(query: CompiledQuery, chunkSize = 100): AsyncIterableIterator<QueryResult<Row>> {
      const chunks = executor.stream<Row>(query, chunkSize);
      let end: (outcome?: Promise<unknown>) => void = () => {};
      const open = (): Promise<unknown> =>
        new Promise((resolve) => {
          end = resolve;
        });
      guard.send(query.sql, open, () => end(chunks.return?.())).catch(() => {});
      try {
        yield* chunks;
      } catch (error) {
        end(Promise.reject(error));
        throw error;
      } finally {
        end();
      }
    },
  };
}

const withCte = ["with", "withRecursive"];
const withSetting = ["withPlugin", "withoutPlugins", "withSchema"];
const writeNodes = ["InsertQueryNode", "UpdateQueryNode", "DeleteQueryNode", "MergeQueryNode"];

type Method = (...parameters: unknown[]) => unknown;
type Members = Record<string, Method>;

/** Each write gets a plugin of its own, which sees it when it is compiled or becomes part of another query. */
function trackWrites(creator: Members, guard: Guard, derived: readonly string[]): Members {
  const inherited: Members = Object.getPrototypeOf(creator);
  for (const name of ["insertInto", "updateTable", "deleteFrom", "mergeInto"]) {
    creator[name] = (...parameters) => {
      const write: KyselyPlugin = {
        transformQuery({ node }) {
          if (writeNodes.includes(node.kind)) guard.used(write);
          return node;
        },
        transformResult: async ({ result }) => result,
      };
      guard.built(write);
      return inherited[name]?.apply(inherited.withPlugin?.call(creator, write), parameters);
    };
  }
  for (const name of derived) {
    creator[name] = (...parameters) =>
      trackWrites(inherited[name]?.apply(creator, parameters) as Members, guard, [...withCte, ...withSetting]);
  }
  return creator;
}

/** Kysely's own transaction refuses another inside it. */
function withSavepoints<DB>(
  tx: Transaction<DB>,
  guard: Guard,
  lendOn: (executor: QueryExecutor) => Transaction<DB>,
): Transaction<DB> {
  const own = trackWrites(tx as unknown as Members, guard, withCte);
  const inherited = (name: string, parameters: unknown[]): unknown =>
    Reflect.apply(Reflect.get(Transaction.prototype, name), tx, parameters);
  for (const name of [...withSetting, "withTables"]) {
    own[name] = (...parameters) => lendOn((inherited(name, parameters) as Transaction<DB>).getExecutor());
  }
  const refuse = (): never => {
    throw new Error("inside tx only transaction().execute() works, as a savepoint; the store sets the isolation level");
  };
  const execute = (work: (tx: Transaction<DB>) => unknown): unknown => guard.nest(() => work(tx));
  own.transaction = () => ({ execute, setIsolationLevel: refuse, setAccessMode: refuse });
  own.startTransaction = refuse;
  return tx;
}
