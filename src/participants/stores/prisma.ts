import type { Pool, PoolClient } from "pg";
import { SkaldError } from "../../core/errors.js";
import { isPromise } from "../../runtime/maybe-promise.js";
import type { Columns } from "./driver.js";
import { describePool, watchClients } from "./postgres.js";
import type { PostgresOptions } from "./postgres-adapter.js";
import { postgresStore } from "./postgres-driver.js";
import type { Store } from "./store.js";
import type { Guard } from "./transaction-guard.js";

/** The part of a generated Prisma client that Skald uses. */
export interface PrismaDatabase {
  $transaction(...parameters: never[]): unknown;
  $queryRawUnsafe(sql: string, ...parameters: unknown[]): PromiseLike<unknown>;
  $executeRawUnsafe(sql: string, ...parameters: unknown[]): PromiseLike<number>;
}

/** The type of `tx`, which for a client with no extensions is `Prisma.TransactionClient`. */
export type PrismaTransaction<Client> = Omit<
  Client,
  "$connect" | "$disconnect" | "$on" | "$transaction" | "$use" | "$extends"
>;

type Raw = Omit<PrismaDatabase, "$transaction">;
type Method = (...parameters: unknown[]) => unknown;

/** The store's own timeout rules, and Prisma's would end a transaction after 5 s. */
const noLimits = { maxWait: 2 ** 31 - 1, timeout: 2 ** 31 - 1 };

/** Keeps the barrier in a Prisma client's PostgreSQL database. `pool` is the one that its `PrismaPg` was given. */
export function prisma<Client extends PrismaDatabase>(
  client: Client,
  pool: Pool,
  options: PostgresOptions = {},
): Store<PrismaTransaction<Client>> {
  if (typeof client?.$transaction !== "function" || typeof client.$queryRawUnsafe !== "function") {
    throw new SkaldError("invalid", "prisma() needs a PrismaClient, and then the Pool of its PrismaPg adapter");
  }
  const ofPool = describePool(pool, "prisma(client, pool)");
  // Prisma 6 never gives a connection back to the pool if its own COMMIT or ROLLBACK fails. So a dead one is taken
  // back here, and the commit that can fail, as for a serialization failure, is sent before Prisma's.
  watchClients(pool, releaseWhenDead);
  const transaction = <T>(work: (tx: Raw) => Promise<T>): Promise<T> =>
    (client.$transaction as Method)(async (tx: Raw) => {
      const result = await work(tx);
      await tx.$executeRawUnsafe("COMMIT AND CHAIN");
      return result;
    }, noLimits) as Promise<T>;
  const store = postgresStore<Raw>(
    {
      ...ofPool,
      transaction,
      all: (tx, sql, parameters) => tx.$queryRawUnsafe(sql, ...parameters) as PromiseLike<Columns[]>,
      run: (tx, sql, parameters) => tx.$executeRawUnsafe(sql, ...parameters),
      lend: lendClient,
    },
    options,
  );
  return store as unknown as Store<PrismaTransaction<Client>>;
}

function releaseWhenDead(connection: PoolClient): void {
  connection.once("end", () => {
    const { release } = connection;
    connection.release = () => {};
    try {
      release(true);
    } catch {
      // It had been released.
    }
  });
}

/** Runs `work` as a savepoint in a handler's `tx`. It is `tx.$transaction`, which Prisma 6 leaves out of the type. */
export function nested<Tx extends Raw, T>(tx: Tx, work: (tx: Tx) => PromiseLike<T>): Promise<T> {
  return (tx as unknown as { $transaction: Method }).$transaction(work) as Promise<T>;
}

/** A raw query may be an `UPDATE` with `RETURNING`. */
const mayWrite = /^(create|update|upsert|delete|\$executeRaw|\$queryRaw)/;

function lendClient(client: Raw, guard: Guard): Raw {
  const inTurn = async (queries: unknown[]): Promise<unknown[]> => {
    const results: unknown[] = [];
    try {
      for (const query of queries) results.push(await query);
      return results;
    } catch (error) {
      // Those after the one that failed were not forgotten.
      for (const query of queries.slice(results.length + 1)) guard.used(query as object);
      throw error;
    }
  };
  const $transaction = (work: unknown): unknown =>
    guard.nest(() => (Array.isArray(work) ? inTurn(work) : (work as Method)(tx)));
  /** Stands in for the client, or for one of its models. */
  const lend = <T extends object>(target: T): T =>
    new Proxy({} as T, {
      has: (_, name) => name in target,
      get(_, name) {
        if (name === "$transaction") return $transaction;
        const member = Reflect.get(target, name);
        if (typeof name !== "string" || name.startsWith("_")) return member;
        if (typeof member === "object" && member !== null && "findMany" in member) return lend(member);
        if (typeof member !== "function" || name === "constructor") return member;
        return (...parameters: unknown[]): unknown => {
          const result = member.apply(target, parameters);
          if (!isQuery(result)) return isPromise(result) ? guard.send(undefined, () => result) : result;
          const query = lendQuery(result, guard, name.includes("Raw") ? textOf(parameters) : undefined);
          if (mayWrite.test(name)) guard.built(query);
          return query;
        };
      },
    });
  const tx = lend(client);
  return tx;
}

function isQuery(value: unknown): value is PromiseLike<unknown> {
  return (value as Promise<unknown> | undefined)?.[Symbol.toStringTag] === "PrismaPromise";
}

/** A query of Prisma is sent when it is first awaited. Its other methods give queries for its relations. */
function lendQuery(query: PromiseLike<unknown>, guard: Guard, sql: string | undefined, origin?: object): object {
  let sent: Promise<unknown> | undefined;
  const send = async (): Promise<unknown> => {
    guard.used(origin ?? lent);
    return guard.send(sql, () => query);
  };
  const lent: object = new Proxy(
    {},
    {
      get(_, name) {
        const member = Reflect.get(query, name);
        if (typeof member !== "function") return member;
        return (...parameters: unknown[]): unknown => {
          if (name === "then" || name === "catch" || name === "finally") {
            sent ??= send();
            return (sent[name] as Method)(...parameters);
          }
          const result = member.apply(query, parameters);
          return isQuery(result) ? lendQuery(result, guard, sql, origin ?? lent) : result;
        };
      },
    },
  );
  return lent;
}

/** The SQL of a raw query: a string, what `Prisma.sql` returns, or a template, whose values may be more SQL. */
function textOf([query, ...values]: unknown[]): string | undefined {
  if (typeof query === "string") return query;
  const fragment = (value: unknown): string | undefined =>
    (value as { strings?: string[] } | null)?.strings?.join?.(" ? ");
  if (!Array.isArray(query)) return fragment(query);
  return query.map((text, index) => (index === 0 ? text : (fragment(values[index - 1]) ?? " ? ") + text)).join("");
}
