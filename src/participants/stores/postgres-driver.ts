import pLimit, { type LimitFunction } from "p-limit";
import { toPositiveMs } from "../../core/duration.js";
import { SkaldError } from "../../core/errors.js";
import { checkOptions } from "../../core/options.js";
import { retry } from "../../runtime/retry.js";
import { barrierSql } from "./barrier-sql.js";
import type { Connection, Driver, Sharing, Statement, Transaction, Work } from "./driver.js";
import { Job } from "./job.js";
import {
  isolationLevels,
  lostStatement,
  type PostgresAdapter,
  type PostgresOptions,
  sqlStateOf,
} from "./postgres-adapter.js";
import { type GroupFailure, PostgresGroups } from "./postgres-groups.js";
import { lockTables } from "./postgres-tables.js";
import {
  connectionOn,
  isConflict,
  NeedsOwnTransaction,
  openingOf,
  PostgresTransaction,
  ReadOnly,
} from "./postgres-transaction.js";
import { Turn } from "./postgres-turn.js";
import { sqlStore } from "./sql-store.js";
import { defaultStoreTimeout, type Store } from "./store.js";
import { TransactionGuard } from "./transaction-guard.js";

/** Keeps the barrier in a PostgreSQL database, through any library. */
export function postgresStore<Tx extends object>(
  adapter: PostgresAdapter<Tx>,
  options: PostgresOptions = {},
): Store<Tx> {
  return sqlStore(new PostgresDriver(adapter, options), options);
}

const turns = new WeakMap<object, LimitFunction>();

class NoConnectionInTime extends Error {}

function ignore(): void {}

export class PostgresDriver<Tx extends object> implements Driver<Tx> {
  readonly forUpdate = " FOR UPDATE";
  /** The update goes by the state that `found` has locked, since a rival may have changed the row while that waited. */
  readonly findAndReclaim = `WITH found AS (${barrierSql.find} FOR UPDATE), changed AS (
      UPDATE skald_barrier SET state = 'claimed' WHERE command = ? AND key = ? AND (SELECT state FROM found) = ? RETURNING 1)
    SELECT found.*, (SELECT CAST(count(*) AS INTEGER) FROM changed) AS reclaimed FROM found`;
  readonly #adapter: PostgresAdapter<Tx>;
  readonly #timeoutMs: number;
  readonly #isolation: string | undefined;
  readonly #inTurn: LimitFunction;
  readonly #groups: PostgresGroups<Tx> | undefined;
  readonly #lent = new Map<Tx, Transaction<Tx>>();
  /** Set once a whole pool's worth of connections was read-only, so that an outage costs one connection an attempt. */
  #serverIsReadOnly = false;

  constructor(adapter: PostgresAdapter<Tx>, options: PostgresOptions) {
    checkOptions("a PostgreSQL store", options, {
      timeout: true,
      isolation: true,
      shareTransactions: "boolean",
      keys: true,
      keysFile: true,
    });
    const { timeout = defaultStoreTimeout, isolation, shareTransactions = false } = options;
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
    if (!shareTransactions) return;
    this.#groups = new PostgresGroups({
      together: (jobs) => this.#together(jobs),
      alone: (job) => this.#alone(job, isolation),
    });
  }

  get backlog(): number {
    return this.#inTurn.pendingCount + (this.#groups?.backlog ?? 0);
  }

  async transaction<T>(work: Work<Tx, T>, sharing?: Sharing): Promise<T> {
    TransactionGuard.refuseNesting(this.#adapter.pool);
    const job = new Job(work, sharing);
    if (sharing && !sharing.tellsOfChange && this.#groups) this.#groups.add(job);
    else void this.#alone(job, this.#isolation);
    return job.result;
  }

  /** At a stricter level, the replica that waited for the lock would not see the tables that the other made. */
  async changeTables<T>(work: Work<Tx, T>): Promise<T> {
    TransactionGuard.refuseNesting(this.#adapter.pool);
    const job = new Job<Tx, T>((transaction) => lockTables(transaction, () => work(transaction)), undefined);
    void this.#alone(job, "read committed");
    return job.result;
  }

  connectionOf(tx: Tx): Connection<Tx> {
    return this.#lent.get(tx) ?? connectionOn(this.#adapter, tx, (send) => send());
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

  /** Repeats a transaction that lost a conflict, or that met a connection to a demoted server or a session that was reset. */
  #alone(job: Job<Tx>, isolation: string | undefined): Promise<void> {
    const { poolSize } = this.#adapter;
    const mayRepeat = (error: unknown, failures: number): boolean | "atOnce" => {
      if (error instanceof ReadOnly) {
        this.#serverIsReadOnly ||= failures > poolSize;
        return !this.#serverIsReadOnly && "atOnce";
      }
      return sqlStateOf(error) === lostStatement && failures <= poolSize ? "atOnce" : isConflict(error);
    };
    const policy = { mayRepeat, forMs: this.#timeoutMs, firstPauseMs: 1, maxPauseMs: 200 };
    return retry(() => this.#attempt([job], isolation), policy).catch((error) => job.reject(error));
  }

  async #together(jobs: readonly Job<Tx>[]): Promise<GroupFailure<Tx> | undefined> {
    let open: PostgresTransaction<Tx> | undefined;
    try {
      await this.#attempt(jobs, this.#isolation, (transaction) => {
        open = transaction;
      });
      return undefined;
    } catch (error) {
      // Each job has had its time to wait. In an open transaction, this error is from another store that a handler uses.
      if (!open && error instanceof NoConnectionInTime) {
        for (const job of jobs) job.reject(error);
        return undefined;
      }
      const mayPassAlone =
        error instanceof NeedsOwnTransaction || isConflict(error) || sqlStateOf(error) === lostStatement;
      return { culprit: open?.culprit, own: mayPassAlone ? undefined : { error } };
    }
  }

  /** Settles the jobs, unless it throws. Waiting to begin and the transaction itself each have the whole timeout. */
  async #attempt(
    given: readonly Job<Tx>[],
    isolation: string | undefined,
    onOpen?: (transaction: PostgresTransaction<Tx>) => void,
  ): Promise<void> {
    let jobs = given;
    const turn = new Turn(this.#inTurn);
    const settings = { adapter: this.#adapter, timeoutMs: this.#timeoutMs, isolation, lent: this.#lent };
    let open: { tx: Tx; transaction: PostgresTransaction<Tx> } | undefined;
    /** A library whose ROLLBACK fails too may throw that in its place. */
    let failed: { error: unknown } | undefined;
    let queued = true;
    let late: Error | undefined;
    let stopWaiting: (error?: Error) => void = ignore;
    const expiry = new Promise<never>((_, reject) => {
      stopWaiting = reject;
    });
    const timer = setTimeout(() => {
      // A group's time has gone on all of its jobs, and not on the one that is at work.
      if (open) late = jobs.length > 1 ? new NeedsOwnTransaction() : this.#tooSlow();
      else late = new NoConnectionInTime(this.#whyNoConnection(queued));
      open?.transaction.end("rolledBack");
      if (open) this.#adapter.drop?.(open.tx);
      stopWaiting(late);
    }, this.#timeoutMs);
    const inside = async (tx: Tx, opening: readonly Statement[]): Promise<unknown[]> => {
      if (late) throw late;
      timer.refresh();
      const transaction = new PostgresTransaction(settings, tx, jobs);
      open = { tx, transaction };
      onOpen?.(transaction);
      return Promise.race([transaction.carryOut(opening), expiry]).catch((error) => {
        failed = { error };
        throw error;
      });
    };
    const begin = (): Promise<unknown[]> => {
      queued = false;
      if (late) return expiry;
      jobs = given.filter((job) => !job.shed());
      if (jobs.length === 0) return Promise.resolve([]);
      const opening = openingOf(settings, jobs);
      const work = (tx: Tx): Promise<unknown[]> => inside(tx, opening);
      // Another adapter may be a library's own method, to which a second argument means something else.
      return this.#adapter.pipeline
        ? this.#adapter.transaction(work, { turn, opening, timeoutMs: this.#timeoutMs })
        : this.#adapter.transaction(work);
    };
    try {
      const values = await Promise.race([turn.wait().then(begin), expiry]);
      open?.transaction.end("committed");
      if (open) this.#serverIsReadOnly = false;
      for (const [index, job] of jobs.entries()) job.resolve(values[index]);
    } catch (error) {
      open?.transaction.end("rolledBack");
      if (failed) throw failed.error;
      throw !open && !late && this.#adapter.usedUp?.()
        ? new Error(this.#whyNoConnection(true), { cause: error })
        : error;
    } finally {
      clearTimeout(timer);
      turn.end();
      // Settled, or a handler that began this transaction on another database would seem to have left work running.
      stopWaiting();
    }
  }

  #whyNoConnection(usedUp: boolean): string {
    const known = usedUp || this.#adapter.usedUp?.();
    if (known === false) return `connecting to PostgreSQL took more than ${this.#timeoutMs} ms`;
    const reason = known ? "" : ", or the server does not answer";
    return `no connection came free in time: ${this.#poolIsUsedUp()}${reason}`;
  }

  #tooSlow(): Error {
    const hint = this.#adapter.usedUp?.() ? `: ${this.#poolIsUsedUp()}, so query through tx and not the pool` : "";
    return new Error(`the transaction took more than ${this.#timeoutMs} ms${hint}`);
  }

  #poolIsUsedUp(): string {
    return `the pool of ${this.#adapter.poolSize} connections is used up`;
  }
}
