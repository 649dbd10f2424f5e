import type { Pool, PoolClient, QueryResult } from "pg";
import { SkaldError } from "../../core/errors.js";
import type { Parameter } from "./driver.js";
import { lendClient } from "./pg-tx.js";
import type { PostgresAdapter, PostgresOptions } from "./postgres-adapter.js";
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

export function pgAdapter(pool: Pool, caller: string): PostgresAdapter<PoolClient> {
  /** The clients that are checked out. BEGIN is sent along with the first statement, which saves a round trip. */
  const held = new Map<PoolClient, { begun: boolean }>();
  const query = async (client: PoolClient, sql: string, parameters: Parameter[]): Promise<QueryResult> => {
    const hold = held.get(client);
    if (hold?.begun !== false) return client.query(sql, parameters);
    hold.begun = true;
    const [, result] = (await client.query(`BEGIN; ${sql}`, parameters)) as unknown as [QueryResult, QueryResult];
    return result;
  };
  const release = (client: PoolClient, reusable: boolean): void => {
    if (!held.delete(client)) return;
    if (reusable) client.off("error", ignoreError);
    client.release(!reusable);
  };
  return {
    ...describePool(pool, caller),
    async transaction(work) {
      const client = (await pool.connect()).on("error", ignoreError);
      held.set(client, { begun: false });
      try {
        const result = await work(client);
        await client.query("COMMIT");
        release(client, true);
        return result;
      } catch (error) {
        release(client, held.has(client) && (await client.query("ROLLBACK").then(Boolean, () => false)));
        throw error;
      }
    },
    all: async (client, sql, parameters) => (await query(client, sql, parameters)).rows,
    run: async (client, sql, parameters) => (await query(client, sql, parameters)).rowCount ?? 0,
    lend: lendClient,
    drop: (client) => release(client, false),
  };
}
