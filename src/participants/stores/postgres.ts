import type { Pool, PoolClient, QueryResult } from "pg";
import { toPositiveMs } from "../../core/duration.js";
import { SkaldError } from "../../core/errors.js";
import { type MaybePromise, within } from "../../runtime/maybe-promise.js";
import { formatSql } from "./barrier-sql.js";
import type { Connection, Parameter } from "./driver.js";
import { sqlStore } from "./sql-store.js";
import { defaultStoreTimeout, type Store, type StoreOptions } from "./store.js";
import { TransactionGuard } from "./transaction-guard.js";

/** "skald" in ASCII, as the number of an advisory lock. */
const formatsLock = 0x73_6b_61_6c_64;

/** A dead connection fails its queries and also emits an error, which ends the process unless something listens. */
function ignore(): void {}

/** Keeps the barrier in a PostgreSQL database, through a pool of `pg`. */
export function postgres(pool: Pool, options: StoreOptions = {}): Store<PoolClient> {
  if (typeof pool?.connect !== "function" || typeof pool.totalCount !== "number") {
    throw new SkaldError("invalid", "postgres() needs a Pool of pg; a single Client cannot keep transactions apart");
  }
  const timeoutMs = toPositiveMs(options.timeout ?? defaultStoreTimeout, "timeout");
  if (!pool.listeners("error").includes(ignore)) pool.on("error", ignore);
  return sqlStore({
    forUpdate: " FOR UPDATE",
    transaction: (work) => transaction(pool, work, timeoutMs),
    connectionOf,
    requireTransaction,
    lockFormats,
  });
}

/** PostgreSQL refuses a savepoint outside a transaction, which also catches a pool passed in place of a client. */
async function requireTransaction(tx: PoolClient): Promise<void> {
  try {
    await tx.query("SAVEPOINT skald_outbox");
  } catch (error) {
    if ((error as { code?: unknown }).code !== "25P01") throw error;
    throw new SkaldError("invalid", "join() needs a client on which a transaction has begun");
  }
  await tx.query("RELEASE SAVEPOINT skald_outbox");
}

async function transaction<T>(
  pool: Pool,
  work: (connection: Connection<PoolClient>) => MaybePromise<T>,
  timeoutMs: number,
): Promise<T> {
  const client = await checkOut(pool, timeoutMs);
  const guard = new TransactionGuard();
  let reusable = false;
  const attempt = async (): Promise<T> => {
    try {
      // The server keeps time too, so that a frozen or cut-off replica does not hold its locks for ever.
      await client.query(
        `BEGIN; SET LOCAL statement_timeout = ${timeoutMs}; SET LOCAL idle_in_transaction_session_timeout = ${timeoutMs}`,
      );
      const result = await work(connectionOf(guard.lend(client)));
      guard.end();
      const { command } = await client.query("COMMIT");
      if (command !== "COMMIT") throw new Error("the transaction was rolled back, because one of its queries failed");
      reusable = true;
      return result;
    } catch (error) {
      guard.end();
      reusable = await client.query("ROLLBACK").then(Boolean, () => false);
      throw error;
    }
  };
  try {
    return await within(attempt(), timeoutMs, "the transaction");
  } finally {
    guard.end();
    if (reusable) client.off("error", ignore);
    client.release(!reusable);
  }
}

async function checkOut(pool: Pool, timeoutMs: number): Promise<PoolClient> {
  const connecting = pool.connect();
  try {
    return (await within(connecting, timeoutMs, "connecting to PostgreSQL")).on("error", ignore);
  } catch (error) {
    connecting.then((late) => late.release(), ignore);
    throw error;
  }
}

function connectionOf(tx: PoolClient): Connection<PoolClient> {
  const query = (sql: string, parameters: Parameter[]): Promise<QueryResult> => {
    let count = 0;
    const numbered = sql.replaceAll("?", () => `$${++count}`);
    return tx.query(numbered, parameters);
  };
  return {
    tx,
    all: async (sql, ...parameters) => (await query(sql, parameters)).rows,
    run: async (sql, ...parameters) => (await query(sql, parameters)).rowCount ?? 0,
  };
}

async function lockFormats({ run, all }: Connection<PoolClient>): Promise<void> {
  // At a stricter level, the replica that waited for the lock would not see the tables that the other made.
  await run("SET TRANSACTION ISOLATION LEVEL READ COMMITTED");
  await run(`SELECT pg_advisory_xact_lock(${formatsLock})`);
  // Even CREATE TABLE IF NOT EXISTS needs the right to create, which a service's user may lack.
  const found = await all("SELECT FROM pg_class WHERE relname = 'skald_format' AND pg_table_is_visible(oid)");
  if (found.length === 0) await run(formatSql.create);
}
