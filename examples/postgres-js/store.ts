import type { PendingQuery, Row, Sql, TransactionSql } from "postgres";
import { type Guard, type PostgresOptions, postgresStore, type Store } from "skald-sagas";

/** A store for postgres.js, on Skald's public interface. */
export function postgresJs(sql: Sql, options?: PostgresOptions): Store<TransactionSql> {
  return postgresStore<TransactionSql>(
    {
      pool: sql,
      poolSize: sql.options.max,
      // Not `sql.begin`, which fails a whole transaction for a query whose error was caught and rolled back.
      async transaction(work) {
        const connection = await sql.reserve();
        try {
          await connection`BEGIN`;
          const result = await work(connection as unknown as TransactionSql);
          await connection`COMMIT`;
          return result;
        } catch (error) {
          await connection`ROLLBACK`.catch(() => {});
          throw error;
        } finally {
          connection.release();
        }
      },
      all: (tx, text, parameters) => tx.unsafe(text, parameters).transform(false),
      run: async (tx, text, parameters) => (await tx.unsafe(text, parameters)).count ?? 0,
      lend,
    },
    options,
  );
}

/** A query as the library sees it: `handler` sends it once it is awaited, and `resolve` or `reject` ends it. */
interface Query extends PendingQuery<Row[]> {
  handler(query: Query): void;
  resolve(rows: unknown): void;
  reject(error: unknown): void;
}

function lend(connection: TransactionSql, guard: Guard): TransactionSql {
  const guarding =
    (make: (...parameters: never[]) => unknown) =>
    (...parameters: never[]): unknown => {
      const made = make(...parameters);
      if (made instanceof Promise) guardQuery(made as Query, guard);
      return made;
    };
  const nest = (...parameters: unknown[]): unknown =>
    guard.nest(() => (parameters.at(-1) as (tx: unknown) => unknown)(tx));
  const { json, typed, types, identifier, unsafe } = connection;
  const members = { json, typed, types, identifier, unsafe: guarding(unsafe), savepoint: nest, begin: nest };
  const tx = Object.assign(guarding(connection), members) as unknown as TransactionSql;
  return tx;
}

function guardQuery(query: Query, guard: Guard): void {
  const { handler, resolve, reject } = query;
  const send = (): Promise<void> =>
    new Promise((succeeded, failed) => {
      query.resolve = (rows) => {
        succeeded();
        resolve.call(query, rows);
      };
      query.reject = (error) => {
        failed(error);
        reject.call(query, error);
      };
      handler(query);
    });
  const guarded = (): void => {
    try {
      guard.send(query.text, send).catch(() => {});
    } catch (refusal) {
      query.reject(refusal);
    }
  };
  query.handler = Object.assign(guarded, handler);
}
