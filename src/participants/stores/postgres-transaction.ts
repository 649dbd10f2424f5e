import { setImmediate as nextTurn } from "node:timers/promises";
import { within } from "../../runtime/maybe-promise.js";
import { barrierSql } from "./barrier-sql.js";
import { type Connection, endedByHandler, type Parameter, type Statement, type Transaction } from "./driver.js";
import type { Job } from "./job.js";
import { type PipelinedStatement, type PostgresAdapter, type StatementResult, sqlStateOf } from "./postgres-adapter.js";
import { TransactionGuard } from "./transaction-guard.js";

export interface TransactionSettings<Tx extends object> {
  readonly adapter: PostgresAdapter<Tx>;
  readonly timeoutMs: number;
  readonly isolation: string | undefined;
  /** By the `tx` that was lent for each, until it ends. A WeakMap would keep each one past its young generation. */
  readonly lent: Map<Tx, Transaction<Tx>>;
}

/** In a shared transaction, how long one job or one statement may hold up the others. */
const graceMs = 500;

const lazy = "current_setting('synchronous_commit') = 'off'";
const beDurable = "set_config('synchronous_commit', 'on', true)";
/** It also fails if an earlier statement has, after which a COMMIT would quietly roll back. */
const makeDurable = plainSql(`SELECT ${beDurable} WHERE ${lazy}`);

/** Does as `makeDurable` too. The server itself must fail if no row changes, since COMMIT is on its way by then. */
const asLast = memoized(
  (sql) => `WITH changed AS (${sql} RETURNING 1)
    SELECT CAST(CASE count(*) WHEN 0 THEN 'skald: no row' ELSE '1' END AS INTEGER), CASE WHEN ${lazy} THEN ${beDurable} END
    FROM changed`,
);
const setLimits = `SELECT current_setting('transaction_read_only') AS read_only,
  set_config('statement_timeout', $1, true) AS per_statement,
  set_config('idle_in_transaction_session_timeout', $2, true) AS while_idle`;
const numberedOnce = memoized(numbered);

export class ReadOnly extends Error {}

/** A job cannot go on in a shared transaction, though it may well succeed in one of its own. */
export class NeedsOwnTransaction extends Error {}

export function isConflict(error: unknown): boolean {
  return ["40001", "40P01"].includes(sqlStateOf(error) ?? "");
}

/** Runs one job, or several one after another, in a transaction that the adapter has begun. */
export class PostgresTransaction<Tx extends object> {
  /** The job that made it fail, if one did. */
  culprit: Job<Tx> | undefined;
  readonly #settings: TransactionSettings<Tx>;
  readonly #tx: Tx;
  readonly #jobs: readonly Job<Tx>[];
  readonly #guards: TransactionGuard[] = [];
  readonly #lasts: PipelinedStatement[] = [];
  readonly #lent: Tx[] = [];
  #ended = false;

  constructor(settings: TransactionSettings<Tx>, tx: Tx, jobs: readonly Job<Tx>[]) {
    this.#settings = settings;
    this.#tx = tx;
    this.#jobs = jobs;
  }

  /** Gives each job's value. With an adapter that pipelines it has committed by then. */
  async carryOut(): Promise<unknown[]> {
    const jobs = this.#jobs;
    const values: unknown[] = [];
    try {
      const firstChanged = await this.#open();
      for (const [index, job] of jobs.entries()) {
        this.culprit = job;
        const transaction = this.#lend(job, firstChanged[index] ?? 0);
        values.push(await (jobs.length > 1 ? this.#runShared(job, transaction) : this.#run(job, transaction)));
      }
      // Node tells of a rejection that a handler left unhandled only between turns.
      await nextTurn();
      this.#confirm();
      const closing = this.#lasts.length > 0 ? this.#lasts : [makeDurable];
      await this.#send(closing, true);
      if (!this.#pipelines) this.#confirm();
      return values;
    } catch (error) {
      throw this.#explain(error);
    }
  }

  end(as: "committed" | "rolledBack"): void {
    this.#ended = true;
    for (const guard of this.#guards) guard.end(as);
    for (const tx of this.#lent) this.#settings.lent.delete(tx);
  }

  get #pipelines(): boolean {
    return this.#settings.adapter.pipeline !== undefined;
  }

  /** Sets the transaction up, and runs each job's first statement. */
  async #open(): Promise<number[]> {
    const { adapter, isolation, timeoutMs } = this.#settings;
    const jobs = this.#jobs;
    const setUp = isolation ? [plainSql(`SET TRANSACTION ISOLATION LEVEL ${isolation}`)] : [];
    // The server keeps time too, so that a frozen or cut-off replica does not hold its locks for ever.
    const perStatementMs = jobs.length > 1 ? Math.min(graceMs, timeoutMs) : timeoutMs;
    // A write in the same round trip fails on a read-only server, which says as much.
    const wantsRows = !this.#pipelines || !jobs[0]?.sharing?.first;
    setUp.push({ sql: setLimits, parameters: [String(perStatementMs), String(timeoutMs)], wantsRows });
    const firsts = jobs.flatMap(({ sharing }) => (sharing?.first ? [pipelined(sharing.first)] : []));
    if (this.#savesAtOnce) firsts.push(plainSql(barrierSql.savepoint));
    let outcomes: StatementResult[] | undefined;
    try {
      outcomes = await this.#send(this.#pipelines ? [...setUp, ...firsts] : setUp);
    } catch (error) {
      if (sqlStateOf(error) !== "25006") throw error;
    }
    if (!outcomes || outcomes[setUp.length - 1]?.rows[0]?.read_only === "on") {
      if (adapter.drop) adapter.drop(this.#tx);
      else await this.#send([plainSql("SELECT pg_terminate_backend(pg_backend_pid())")]).catch(() => {});
      throw new ReadOnly("the database is read-only, as a standby or a demoted primary is");
    }
    const changes = this.#pipelines ? outcomes.slice(setUp.length) : await this.#send(firsts);
    return jobs.map(({ sharing }) => (sharing?.first ? (changes.shift() as StatementResult).count : 0));
  }

  get #savesAtOnce(): boolean {
    return this.#pipelines && this.#jobs.length === 1 && this.#jobs[0]?.sharing?.mayRollBack === true;
  }

  async #run(job: Job<Tx>, transaction: Transaction<Tx>): Promise<unknown> {
    const { guard } = transaction;
    const value = await job.run(transaction);
    await guard.finish(this.#settings.timeoutMs / 2);
    // A handler that takes a lost conflict for a reason to reject must not be believed.
    if (guard.failures.some(isConflict)) throw guard.failures.find(isConflict);
    return value;
  }

  async #runShared(job: Job<Tx>, transaction: Transaction<Tx>): Promise<unknown> {
    const { guard } = transaction;
    const tooSlow = (): Error => {
      // The job goes on, and a statement of its that came after the ROLLBACK would commit by itself.
      this.end("rolledBack");
      // A ROLLBACK would wait behind a cursor that the handler holds open.
      this.#settings.adapter.drop?.(this.#tx);
      return new NeedsOwnTransaction();
    };
    const value = await within(this.#run(job, transaction), graceMs, tooSlow);
    // A later job's ROLLBACK TO could reach a savepoint that this one has left open.
    if (guard.failures.some(isCutShort) || guard.savepoints.anyOpen) throw new NeedsOwnTransaction();
    // A failure that it caught must show now, and not in the next job's statements.
    if (guard.failures.length > 0) await this.#send([makeDurable]);
    return value;
  }

  #lend({ sharing }: Job<Tx>, firstChanged: number): Transaction<Tx> {
    const { adapter, lent } = this.#settings;
    const tx = this.#tx;
    this.#requireOpen();
    const guard = new TransactionGuard(adapter.pool, "postgres", (sql) => adapter.run(tx, sql, []));
    this.#guards.push(guard);
    // Only the barrier's statements are few and frequent enough to be worth preparing.
    const own = sharing?.first ? this.#prepared(guard) : connectionOn(adapter, tx, (send) => guard.sendOwn(send));
    const transaction: Transaction<Tx> = {
      all: own.all,
      run: own.run,
      guard,
      tx: adapter.lend(tx, guard),
      firstChanged,
      hasSavepoint: this.#savesAtOnce,
      runLast: ({ sql, parameters }) => void this.#lasts.push(pipelined({ sql: asLast(sql), parameters })),
    };
    lent.set(transaction.tx, transaction);
    this.#lent.push(transaction.tx);
    return transaction;
  }

  #prepared(guard: TransactionGuard): Omit<Connection<Tx>, "tx"> {
    const send = async (sql: string, parameters: Parameter[], wantsRows: boolean): Promise<StatementResult> =>
      (
        await guard.sendOwn(() => this.#send([{ sql: numberedOnce(sql), parameters, wantsRows }]))
      )[0] as StatementResult;
    return {
      all: async (sql, ...parameters) => (await send(sql, parameters, true)).rows,
      run: async (sql, ...parameters) => (await send(sql, parameters, false)).count,
    };
  }

  async #send(statements: readonly PipelinedStatement[], commit = false): Promise<StatementResult[]> {
    const { adapter } = this.#settings;
    this.#requireOpen();
    if (adapter.pipeline) return adapter.pipeline(this.#tx, statements, commit);
    const outcomes: StatementResult[] = [];
    for (const statement of statements) {
      this.#requireOpen();
      outcomes.push(await sendAlone(adapter, this.#tx, statement));
    }
    return outcomes;
  }

  /** After a timeout, the connection may serve someone else. */
  #requireOpen(): void {
    if (this.#ended) throw new Error("this transaction has ended");
  }

  #confirm(): void {
    for (const [index, guard] of this.#guards.entries()) {
      this.culprit = this.#jobs[index];
      guard.confirm();
    }
    this.culprit = undefined;
  }

  #explain(error: unknown): unknown {
    for (const guard of this.#guards) guard.discard();
    const failures = this.#guards.flatMap((guard) => guard.failures);
    if (failures.some(isConflict)) return failures.find(isConflict);
    if (this.#jobs.length > 1 && [error, ...failures].some(isCutShort)) return new NeedsOwnTransaction();
    const state = sqlStateOf(error);
    if (state === "22P02" && String(error).includes("skald: no row")) return new Error(endedByHandler);
    if (state !== "25P02") return error;
    const cause = failures.findLast((failure) => sqlStateOf(failure) !== "25P02");
    return new Error("the transaction was rolled back, because one of its queries failed", { cause });
  }
}

export function connectionOn<Tx extends object>(
  adapter: PostgresAdapter<Tx>,
  tx: Tx,
  through: <R>(send: () => R) => R,
): Connection<Tx> {
  return {
    tx,
    all: async (sql, ...parameters) => through(() => adapter.all(tx, numbered(sql), parameters)),
    run: async (sql, ...parameters) => through(() => adapter.run(tx, numbered(sql), parameters)),
  };
}

async function sendAlone<Tx extends object>(
  adapter: PostgresAdapter<Tx>,
  tx: Tx,
  { sql, parameters, wantsRows }: PipelinedStatement,
): Promise<StatementResult> {
  if (wantsRows) return { rows: await adapter.all(tx, sql, parameters), count: 0 };
  return { rows: [], count: await adapter.run(tx, sql, parameters) };
}

/** By the statement timeout, which is short in a shared transaction. */
function isCutShort(error: unknown): boolean {
  return sqlStateOf(error) === "57014";
}

function plainSql(sql: string): PipelinedStatement {
  return { sql, parameters: [] };
}

function pipelined({ sql, parameters }: Statement): PipelinedStatement {
  return { sql: numberedOnce(sql), parameters };
}

function numbered(sql: string): string {
  let count = 0;
  return sql.replaceAll("?", () => `$${++count}`);
}

function memoized(make: (sql: string) => string): (sql: string) => string {
  const made = new Map<string, string>();
  return (sql) => made.get(sql) ?? (made.set(sql, make(sql)).get(sql) as string);
}
