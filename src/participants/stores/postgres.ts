import type { Pool, PoolClient } from "pg";
import { SkaldError } from "../../core/errors.js";
import { ignoreError, Lease } from "./pg-lease.js";
import { lendClient } from "./pg-tx.js";
import type { PostgresAdapter, PostgresOptions } from "./postgres-adapter.js";
import { postgresStore } from "./postgres-driver.js";
import type { Store } from "./store.js";

/** Keeps the barrier in a PostgreSQL database, through a pool of `pg`. */
export function postgres(pool: Pool, options: PostgresOptions = {}): Store<PoolClient> {
  return postgresStore(pgAdapter(pool, "postgres()"), options);
}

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

export function pgAdapter(pool: Pool, caller: string): PostgresAdapter<PoolClient> {
  return {
    ...describePool(pool, caller),
    transaction: async (work, queued) => (await Lease.take(pool, queued)).run(work),
    pipeline: (client, statements, commits) =>
      Lease.of(client)?.send(statements, commits) ??
      Promise.reject(new Error("this transaction's connection was dropped")),
    all: async (client, sql, parameters) => (await client.query(sql, parameters)).rows,
    run: async (client, sql, parameters) => (await client.query(sql, parameters)).rowCount ?? 0,
    lend: lendClient,
    drop: (client) => Lease.of(client)?.release(false),
  };
}
