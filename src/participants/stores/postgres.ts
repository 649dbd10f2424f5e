import type { Pool, PoolClient } from "pg";
import { SkaldError } from "../../core/errors.js";
import { canPipeline, Pipeline, type Prepared } from "./pg-pipeline.js";
import { lendClient } from "./pg-tx.js";
import { writeAtEndOfTurn } from "./pg-writes.js";
import {
  lostStatement,
  type PipelinedStatement,
  type PostgresAdapter,
  type PostgresOptions,
  type StatementResult,
  sqlStateOf,
} from "./postgres-adapter.js";
import { postgresStore } from "./postgres-driver.js";
import type { Store } from "./store.js";

/** Keeps the barrier in a PostgreSQL database, through a pool of `pg`. */
export function postgres(pool: Pool, options: PostgresOptions = {}): Store<PoolClient> {
  return postgresStore(pgAdapter(pool, "postgres()"), options);
}

/** A dead connection fails its queries and also emits an error, which ends the process unless something listens. */
export function ignoreError(): void {}

/** The part of an adapter that any library on a pool of `pg` shares. */
export function describePool(
  pool: Pool,
  caller: string,
): Pick<PostgresAdapter<object>, "pool" | "poolSize" | "usedUp"> {
  if (typeof pool?.connect !== "function" || typeof pool.totalCount !== "number") {
    throw new SkaldError("invalid", `${caller} needs a Pool of pg; a single Client cannot keep transactions apart`);
  }
  if (!pool.listeners("error").includes(ignoreError)) pool.on("error", ignoreError);
  const poolSize = pool.options.max;
  return { pool, poolSize, usedUp: () => pool.totalCount >= poolSize && pool.idleCount === 0 && pool.waitingCount > 0 };
}

const watchedPools = new WeakMap<(client: PoolClient) => void, WeakSet<object>>();

/** Calls `watch` once for each client that a pool hands out from now on, however many stores ask for it. */
export function watchClients(pool: Pool, watch: (client: PoolClient) => void): void {
  const seen = watchedPools.get(watch) ?? new WeakSet();
  watchedPools.set(watch, seen);
  if (seen.has(pool)) return;
  seen.add(pool);
  pool.on("acquire", (client) => {
    if (!seen.has(client)) watch(client);
    seen.add(client);
  });
}

const begin: PipelinedStatement = { sql: "BEGIN", parameters: [] };
const commit: PipelinedStatement = { sql: "COMMIT", parameters: [] };

/** By client, and `undefined` for one whose session may change between transactions. */
const sessions = new WeakMap<PoolClient, Prepared | undefined>();

/** A pooler such as PgBouncer gives its clients process ids of its own making, which no session of the server has. */
async function sessionOf(client: PoolClient): Promise<Prepared | undefined> {
  const [{ pid }] = (await client.query("SELECT pg_backend_pid() AS pid")).rows;
  return Number(pid) === (client as { processID?: number }).processID ? new Map() : undefined;
}

async function send(client: PoolClient, statements: readonly PipelinedStatement[]): Promise<StatementResult[]> {
  if (!canPipeline(client)) {
    const outcomes: StatementResult[] = [];
    for (const { sql, parameters } of statements) {
      const { rows, rowCount } = await client.query(sql, parameters);
      outcomes.push({ rows, count: rowCount ?? 0 });
    }
    return outcomes;
  }
  writeAtEndOfTurn(client);
  try {
    return await client.query(new Pipeline(client, statements, sessions.get(client))).result;
  } catch (error) {
    // As after DISCARD ALL, or behind a pooler that hides itself.
    if (sqlStateOf(error) === lostStatement) sessions.set(client, undefined);
    throw error;
  }
}

export function pgAdapter(pool: Pool, caller: string): PostgresAdapter<PoolClient> {
  /** The clients that are checked out. BEGIN and COMMIT are sent along with other statements. */
  const checkedOut = new Map<PoolClient, { begun: boolean; committed: boolean }>();
  const release = (client: PoolClient, reusable: boolean): void => {
    if (!checkedOut.delete(client)) return;
    if (reusable) client.off("error", ignoreError);
    client.release(!reusable);
  };
  return {
    ...describePool(pool, caller),
    async transaction(work) {
      const client = (await pool.connect()).on("error", ignoreError);
      const hold = { begun: false, committed: false };
      checkedOut.set(client, hold);
      try {
        if (!sessions.has(client)) sessions.set(client, await sessionOf(client));
        const result = await work(client);
        if (!hold.committed) await client.query("COMMIT");
        release(client, true);
        return result;
      } catch (error) {
        release(client, checkedOut.has(client) && (await client.query("ROLLBACK").then(Boolean, () => false)));
        throw error;
      }
    },
    async pipeline(client, statements, commits) {
      const hold = checkedOut.get(client);
      if (!hold) throw new Error("this transaction's connection was dropped");
      const before = hold.begun ? [] : [begin];
      hold.begun = true;
      const outcomes = await send(client, [...before, ...statements, ...(commits ? [commit] : [])]);
      hold.committed = commits;
      return outcomes.slice(before.length);
    },
    all: async (client, sql, parameters) => (await client.query(sql, parameters)).rows,
    run: async (client, sql, parameters) => (await client.query(sql, parameters)).rowCount ?? 0,
    lend: lendClient,
    drop: (client) => release(client, false),
  };
}
