import { getOrMake } from "../../core/memo.js";
import { within } from "../../runtime/maybe-promise.js";
import { barrierSql } from "./barrier-sql.js";
import {
  type Connection,
  endedByHandler,
  noResult,
  type Parameter,
  type Statement,
  type StatementResult,
  type Transaction,
} from "./driver.js";
import type { Job } from "./job.js";
import { beforeWrites } from "./pg-writes.js";
import { type PostgresAdapter, sqlStateOf } from "./postgres-adapter.js";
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

/** The statements that set a transaction up, and then each job's first. */
export function openingOf<Tx extends object>(settings: TransactionSettings<Tx>, jobs: readonly Job<Tx>[]): Statement[] {
  const { adapter, isolation, timeoutMs } = settings;
  const opening = isolation ? [plainSql(`SET TRANSACTION ISOLATION LEVEL ${isolation}`)] : [];
  // The server keeps time too, so that a frozen or cut-off replica does not hold its locks for ever.
  const perStatementMs = jobs.length > 1 ? Math.min(graceMs, timeoutMs) : timeoutMs;
  // A write or a lock in the same round trip fails on a read-only server, which says as much.
  const wantsRows = !adapter.pipeline || !jobs[0]?.sharing?.first;
  opening.push({ sql: setLimits, parameters: [String(perStatementMs), String(timeoutMs)], wantsRows });
  for (const { sharing } of jobs) if (sharing?.first) opening.push(pipelined(sharing.first));
  if (savesAtOnce(settings, jobs)) opening.push(plainSql(barrierSql.savepoint));
  return opening;
}

function savesAtOnce<Tx extends object>({ adapter }: TransactionSettings<Tx>, jobs: readonly Job<Tx>[]): boolean {
  return adapter.pipeline !== undefined && jobs.length === 1 && jobs[0]?.sharing?.mayRollBack === true;
}

/** Runs one job, or several one after another, in a transaction that the adapter has begun. */
export class PostgresTransaction<Tx extends object> {
  /** The job that made it fail, if one did. */
  culprit: Job<Tx> | undefined;
  readonly #settings: TransactionSettings<Tx>;
  readonly #tx: Tx;
  readonly #jobs: readonly Job<Tx>[];
  readonly #guards: TransactionGuard[] = [];
  readonly #lasts: Statement[] = [];
  readonly #lent: Tx[] = [];
  #ended = false;

  constructor(settings: TransactionSettings<Tx>, tx: Tx, jobs: readonly Job<Tx>[]) {
    this.#settings = settings;
    this.#tx = tx;
    this.#jobs = jobs;
  }

  /** Gives each job's value. With an adapter that pipelines it has committed by then. */
  async carryOut(opening: readonly Statement[]): Promise<unknown[]> {
    const jobs = this.#jobs;
    const values: unknown[] = [];
    try {
      const firsts = await this.#open(opening);
      for (const [index, job] of jobs.entries()) {
        this.culprit = job;
        const transaction = this.#lend(job, firsts[index] ?? noResult);
        values.push(await (jobs.length > 1 ? this.#runShared(job, transaction) : this.#run(job, transaction)));
      }
      // Node tells of a rejection that a handler left unhandled only between turns.
      await beforeWrites();
      this.#confirm();
      const closing = this.#lasts.length > 0 ? this.#lasts : [makeDurable];
      const committing = this.#send(closing, true);
      // Behind that COMMIT, the connection may be in another's transaction.
      this.#ended ||= this.#pipelines;
      await committing;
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

  async #open(opening: readonly Statement[]): Promise<StatementResult[]> {
    const { adapter } = this.#settings;
    const jobs = this.#jobs;
    const setUp = opening.slice(0, opening.findIndex(({ sql }) => sql === setLimits) + 1);
    let outcomes: StatementResult[] | undefined;
    try {
      outcomes = await this.#send(this.#pipelines ? opening : setUp);
    } catch (error) {
      if (sqlStateOf(error) !== "25006") throw error;
    }
    if (!outcomes || outcomes[setUp.length - 1]?.rows[0]?.read_only === "on") {
      if (adapter.drop) adapter.drop(this.#tx);
      else await this.#send([plainSql("SELECT pg_terminate_backend(pg_backend_pid())")]).catch(() => {});
      throw new ReadOnly("the database is read-only, as a standby or a demoted primary is");
    }
    const results = this.#pipelines ? outcomes.slice(setUp.length) : await this.#send(opening.slice(setUp.length));
    return jobs.map(({ sharing }) => (sharing?.first ? (results.shift() as StatementResult) : noResult));
  }

  async #run(job: Job<Tx>, transaction: Transaction<Tx>): Promise<unknown> {
    const { guard } = transaction;
    const began = performance.now();
    let value: unknown;
    job.tookMs = Infinity;
    try {
      value = await job.run(transaction);
    } finally {
      job.tookMs = performance.now() - began;
    }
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

  #lend({ sharing }: Job<Tx>, first: StatementResult): Transaction<Tx> {
    const { adapter, lent } = this.#settings;
    const tx = this.#tx;
    this.#requireOpen();
    const guard = new TransactionGuard(adapter.pool, "postgres", (sql) => adapter.run(tx, sql, []));
    this.#guards.push(guard);
    const whileOpen = <R>(send: () => R): R =>
      guard.sendOwn(() => {
        this.#requireOpen();
        return send();
      });
    // Only the barrier's statements are few and frequent enough to be worth preparing.
    const own = sharing?.first ? this.#prepared(guard) : connectionOn(adapter, tx, whileOpen);
    const transaction: Transaction<Tx> = {
      all: own.all,
      run: own.run,
      guard,
      tx: adapter.lend(tx, guard),
      first,
      hasSavepoint: savesAtOnce(this.#settings, this.#jobs),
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

  async #send(statements: readonly Statement[], commit = false): Promise<StatementResult[]> {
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

  /** After a timeout or the COMMIT, the connection may serve someone else. */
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
  { sql, parameters, wantsRows }: Statement,
): Promise<StatementResult> {
  if (wantsRows) return { rows: await adapter.all(tx, sql, parameters), count: 0 };
  return { rows: [], count: await adapter.run(tx, sql, parameters) };
}

/** By the statement timeout, which is short in a shared transaction. */
function isCutShort(error: unknown): boolean {
  return sqlStateOf(error) === "57014";
}

function plainSql(sql: string): Statement {
  return { sql, parameters: [] };
}

function pipelined({ sql, parameters, wantsRows }: Statement): Statement {
  return { sql: numberedOnce(sql), parameters, wantsRows };
}

function numbered(sql: string): string {
  let count = 0;
  return sql.replaceAll("?", () => `$${++count}`);
}

function memoized(make: (sql: string) => string): (sql: string) => string {
  const made = new Map<string, string>();
  return (sql) => getOrMake(made, sql, make);
}
