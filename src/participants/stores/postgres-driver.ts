import { setTimeout as sleep } from "node:timers/promises";
import pLimit, { type LimitFunction } from "p-limit";
import { toPositiveMs } from "../../core/duration.js";
import { SkaldError } from "../../core/errors.js";
import { checkOptions } from "../../core/options.js";
import type { Connection, Driver, Transaction, Work } from "./driver.js";
import { isolationLevels, type PostgresAdapter, type PostgresOptions, sqlStateOf } from "./postgres-adapter.js";
import { lockTables } from "./postgres-tables.js";
import { sqlStore } from "./sql-store.js";
import { defaultStoreTimeout, type Store } from "./store.js";
import { TransactionGuard } from "./transaction-guard.js";

/** Keeps the barrier in a PostgreSQL database, through any library. */
export function postgresStore<Tx extends object>(
  adapter: PostgresAdapter<Tx>,
  options: PostgresOptions = {},
): Store<Tx> {
  return sqlStore(new PostgresDriver(adapter, options));
}

const turns = new WeakMap<object, LimitFunction>();

/** It also fails if an earlier statement has, after which a COMMIT would quietly roll back. */
const makeDurable =
  "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'";

class ReadOnly extends Error {}

function ignore(): void {}

function isConflict(error: unknown): boolean {
  return ["40001", "40P01"].includes(sqlStateOf(error) ?? "");
}

export class PostgresDriver<Tx extends object> implements Driver<Tx> {
  readonly forUpdate = " FOR UPDATE";
  readonly #adapter: PostgresAdapter<Tx>;
  readonly #timeoutMs: number;
  readonly #isolation: string | undefined;
  readonly #inTurn: LimitFunction;
  readonly #lent = new WeakMap<Tx, Transaction<Tx>>();
  /** Set once a whole pool's worth of connections was read-only, so that an outage costs one connection an attempt. */
  #serverIsReadOnly = false;

  constructor(adapter: PostgresAdapter<Tx>, options: PostgresOptions) {
    checkOptions("a PostgreSQL store", options, { timeout: true, isolation: true });
    const { timeout = defaultStoreTimeout, isolation } = options;
    if (isolation !== undefined && !isolationLevels.includes(isolation)) {
      throw new SkaldError("invalid", `isolation must be one of: ${isolationLevels.join(", ")}`);
    }
    const { pool, poolSize } = adapter;
    if (!(poolSize >= 1)) throw new SkaldError("invalid", "poolSize must be a number from 1");
    this.#adapter = adapter;
    this.#timeoutMs = Math.min(Math.ceil(toPositiveMs(timeout, "timeout")), 2 ** 31 - 1);
    this.#isolation = isolation;
    // One connection is left over, or handlers that also query the pool would all wait for each other.
    this.#inTurn = turns.get(pool) ?? pLimit(poolSize > 2 ? poolSize - 1 : poolSize);
    turns.set(pool, this.#inTurn);
  }

  transaction<T>(work: Work<Tx, T>): Promise<T> {
    return this.#persist(work, this.#isolation);
  }

  /** At a stricter level, the replica that waited for the lock would not see the tables that the other made. */
  changeTables<T>(work: Work<Tx, T>): Promise<T> {
    return this.#persist((transaction) => lockTables(transaction, () => work(transaction)), "read committed");
  }

  connectionOf(tx: Tx): Connection<Tx> {
    return this.#lent.get(tx) ?? this.#connection(tx, (send) => send());
  }

  /** PostgreSQL refuses a savepoint outside a transaction, which also catches a pool passed in place of a client. */
  async requireTransaction(tx: Tx): Promise<void> {
    const { run } = this.connectionOf(tx);
    try {
      await run("SAVEPOINT joining_outbox");
    } catch (error) {
      if (sqlStateOf(error) !== "25P01") throw error;
      throw new SkaldError("invalid", "join() needs a client on which a transaction has begun");
    }
    await run("RELEASE SAVEPOINT joining_outbox");
  }

  #connection(tx: Tx, through: <R>(send: () => R) => R): Connection<Tx> {
    return {
      tx,
      all: async (sql, ...parameters) => through(() => this.#adapter.all(tx, numbered(sql), parameters)),
      run: async (sql, ...parameters) => through(() => this.#adapter.run(tx, numbered(sql), parameters)),
    };
  }

  /** Repeats a transaction that lost a conflict, or that met a connection to a demoted server. */
  async #persist<T>(work: Work<Tx, T>, isolation: string | undefined): Promise<T> {
    TransactionGuard.refuseNesting(this.#adapter.pool);
    const deadline = performance.now() + this.#timeoutMs;
    for (let attempt = 1; ; attempt++) {
      try {
        return await this.#attempt(work, isolation);
      } catch (error) {
        if (error instanceof ReadOnly) this.#serverIsReadOnly ||= attempt > this.#adapter.poolSize;
        const mendable = error instanceof ReadOnly ? !this.#serverIsReadOnly : isConflict(error);
        if (!mendable || performance.now() > deadline) throw error;
        if (isConflict(error)) await sleep(Math.random() * Math.min(2 ** attempt, 250));
      }
    }
  }

  /** Waiting to begin and the transaction itself each have the whole timeout. */
  async #attempt<T>(work: Work<Tx, T>, isolation: string | undefined): Promise<T> {
    let open: { tx: Tx; guard: TransactionGuard } | undefined;
    /** A library whose ROLLBACK fails too may throw that in its place. */
    let failed: { error: unknown } | undefined;
    let queued = true;
    let late: Error | undefined;
    let stopWaiting: (error?: Error) => void = ignore;
    const expiry = new Promise<never>((_, reject) => {
      stopWaiting = reject;
    });
    const timer = setTimeout(() => {
      late = open ? this.#tooSlow() : this.#noConnection(queued);
      open?.guard.end("rolledBack");
      if (open) this.#adapter.drop?.(open.tx);
      stopWaiting(late);
    }, this.#timeoutMs);
    const inside = async (tx: Tx): Promise<T> => {
      if (late) throw late;
      timer.refresh();
      const guard = new TransactionGuard(this.#adapter.pool, "postgres", (sql) => this.#adapter.run(tx, sql, []));
      open = { tx, guard };
      return Promise.race([this.#carryOut(tx, guard, work, isolation), expiry]).catch((error) => {
        failed = { error };
        throw error;
      });
    };
    const begin = (): Promise<T> => {
      queued = false;
      return late ? expiry : Promise.race([this.#adapter.transaction(inside), expiry]);
    };
    try {
      const result = await Promise.race([this.#inTurn(begin), expiry]);
      open?.guard.end("committed");
      return result;
    } catch (error) {
      open?.guard.end("rolledBack");
      if (failed) throw failed.error;
      throw !open && !late && this.#adapter.usedUp?.() ? this.#noConnection(true, error) : error;
    } finally {
      clearTimeout(timer);
      // Settled, or a handler that began this transaction on another database would seem to have left work running.
      stopWaiting();
    }
  }

  async #carryOut<T>(tx: Tx, guard: TransactionGuard, work: Work<Tx, T>, isolation: string | undefined): Promise<T> {
    const own = this.#connection(tx, (send) => guard.sendOwn(send));
    try {
      await this.#setUp(own, isolation);
      const transaction = { ...own, guard, tx: this.#adapter.lend(tx, guard) };
      this.#lent.set(transaction.tx, transaction);
      const result = await work(transaction);
      await guard.finish(this.#timeoutMs / 2);
      // A handler that takes a lost conflict for a reason to reject must not be believed.
      if (guard.failures.some(isConflict)) throw guard.failures.find(isConflict);
      await own.run(makeDurable);
      guard.confirm();
      return result;
    } catch (error) {
      guard.discard();
      const { failures } = guard;
      if (failures.some(isConflict)) throw failures.find(isConflict);
      if (sqlStateOf(error) !== "25P02") throw error;
      const cause = failures.findLast((failure) => sqlStateOf(failure) !== "25P02");
      throw new Error("the transaction was rolled back, because one of its queries failed", { cause });
    }
  }

  async #setUp({ tx, all, run }: Connection<Tx>, isolation: string | undefined): Promise<void> {
    if (isolation) await run(`SET TRANSACTION ISOLATION LEVEL ${isolation}`);
    // The server keeps time too, so that a frozen or cut-off replica does not hold its locks for ever.
    const [session] = await all(`SELECT current_setting('transaction_read_only') AS read_only,
      set_config('statement_timeout', '${this.#timeoutMs}', true) AS per_statement,
      set_config('idle_in_transaction_session_timeout', '${this.#timeoutMs}', true) AS while_idle`);
    if (session?.read_only !== "on") {
      this.#serverIsReadOnly = false;
      return;
    }
    if (this.#adapter.drop) this.#adapter.drop(tx);
    else await Promise.resolve(run("SELECT pg_terminate_backend(pg_backend_pid())")).catch(ignore);
    throw new ReadOnly("the database is read-only, as a standby or a demoted primary is");
  }

  #noConnection(usedUp: boolean, cause?: unknown): Error {
    const known = usedUp || this.#adapter.usedUp?.();
    if (known === false) return new Error(`connecting to PostgreSQL took more than ${this.#timeoutMs} ms`);
    const reason = known ? "" : ", or the server does not answer";
    return new Error(`no connection came free in time: ${this.#poolIsUsedUp()}${reason}`, { cause });
  }

  #tooSlow(): Error {
    const hint = this.#adapter.usedUp?.() ? `: ${this.#poolIsUsedUp()}, so query through tx and not the pool` : "";
    return new Error(`the transaction took more than ${this.#timeoutMs} ms${hint}`);
  }

  #poolIsUsedUp(): string {
    return `the pool of ${this.#adapter.poolSize} connections is used up`;
  }
}

function numbered(sql: string): string {
  let count = 0;
  return sql.replaceAll("?", () => `$${++count}`);
}
