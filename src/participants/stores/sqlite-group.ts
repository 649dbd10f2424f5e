import { setTimeout as sleep } from "node:timers/promises";
import { andThen, isPromise, within } from "../../runtime/maybe-promise.js";
import {
  type Columns,
  endedByHandler,
  noResult,
  type Parameter,
  type Statement,
  type StatementResult,
  type Transaction,
} from "./driver.js";
import type { Job } from "./job.js";
import type { Pace } from "./pace.js";
import type { SqliteConnection, SqliteHandle } from "./sqlite-connection.js";
import { GroupClock } from "./sqlite-group-clock.js";
import { lendDatabase, SqliteGuard } from "./sqlite-tx.js";

/** A job as it waits in the writer's queue. */
export interface QueuedJob<Db> {
  readonly job: Job<Db>;
  readonly timeoutMs: number;
  /** For beginning. */
  readonly deadline: number;
  /** The kind of work, unless it must have a transaction to itself. */
  readonly kind: string | undefined;
}

/** What a group needs of the writer. */
export interface GroupHost<Db> {
  readonly pace: Pace;
  /** Runs a job again, in a transaction of its own. */
  repeat(queued: QueuedJob<Db>): void;
  /** Refuses writes on the bare handle until then, and then repeats the job, or fails it if that is a rejection. */
  repeatAfter(queued: QueuedJob<Db>, ended: Promise<unknown>): void;
}

interface Member<Db> {
  readonly queued: QueuedJob<Db>;
  readonly transaction: Transaction<Db>;
  /** What the job has left to be run last. */
  readonly lasts: Statement[];
  value?: unknown;
  returned?: true;
}

/** A group takes no more members after this long, since its first ones are waiting for their replies. */
const gatherForMs = 100;
/** Work that waits for a timer or a socket for longer than this gains little from sharing a commit, and others would lose. */
const slowMs = 10;
/** How long members that are done wait for one that was expected to be quick. */
const graceMs = 100;
/** As long as a commit waits for what a handler has left running. */
const leftoversMs = 1000;

/** A member that is kept leaves a savepoint for the next, which saves a call. COMMIT releases the last one. */
const save = "SAVEPOINT skald_member";
const releaseAndSave = `RELEASE skald_member; ${save}`;

const overdue = new Error("the work outlasted its group's patience");

function ignore(): void {}

/**
 * One open transaction, and the jobs that share its commit. They run one after another, each but the first in a savepoint.
 * If the transaction itself is lost, nobody can tell whose fault that was, so each is repeated alone.
 */
export class SqliteGroup<Db extends SqliteHandle> {
  /** That of the member which is at work. */
  present: Transaction<Db> | undefined;
  readonly #connection: SqliteConnection<Db>;
  readonly #host: GroupHost<Db>;
  readonly #began = performance.now();
  readonly #clock = new GroupClock(graceMs, overdue);
  #done: Member<Db>[] = [];
  #closed = false;
  #waitedMs = 0;

  constructor(connection: SqliteConnection<Db>, host: GroupHost<Db>) {
    this.#connection = connection;
    this.#host = host;
  }

  takes({ kind }: QueuedJob<Db>): boolean {
    if (this.#closed || kind === undefined || !this.#host.pace.isQuick(kind)) return false;
    return this.#waitedMs < slowMs && performance.now() < this.#began + gatherForMs;
  }

  /**
   * Runs a job. It never throws: a failure goes to the job's caller. A job that waits gives the rest of its work, which
   * leaves the handle open to writes. So nothing may be awaited between that and the next `add` or `commit`.
   */
  add(queued: QueuedJob<Db>): Promise<() => void> | undefined {
    const began = performance.now();
    const lasts: Statement[] = [];
    const member: Member<Db> = { queued, lasts, transaction: this.#lend(lasts) };
    const { transaction } = member;
    const { first } = queued.job.sharing ?? {};
    this.#closed = queued.kind === undefined;
    this.present = transaction;
    try {
      this.#connection.setShut(false);
      if (first) transaction.first = this.#resultOf(first);
      const result = andThen(queued.job.run(transaction), (value) => {
        member.value = value;
        member.returned = true;
        return transaction.guard.finish(queued.timeoutMs / 2);
      });
      // No timer can cut short the work of one turn, so it is only kept out of later groups.
      const blocked = performance.now() - began >= graceMs;
      if (isPromise(result)) return this.#await(member, Promise.resolve(result), blocked);
      this.#keep(member, !blocked);
    } catch (error) {
      this.#drop(member);
      queued.job.reject(error);
    }
  }

  /** Only now does any caller hear of success. */
  commit(): void {
    this.#clock.stop();
    for (const member of this.#done) {
      try {
        // What a handler left running may have shown itself while a later member waited.
        member.transaction.guard.confirm();
      } catch (error) {
        this.#lose(member, error);
        return;
      }
    }
    if (this.#done.length === 0) return;
    try {
      this.#connection.commit();
    } catch (error) {
      this.#lose(this.#done.length === 1 ? this.#done[0] : undefined, error);
      return;
    }
    for (const { queued, transaction, value } of this.#done) {
      transaction.guard.end("committed");
      queued.job.resolve(value);
    }
  }

  async #await(member: Member<Db>, working: Promise<unknown>, blocked: boolean): Promise<() => void> {
    const { queued } = member;
    const { job, timeoutMs } = queued;
    const clock = this.#clock;
    clock.beginWait();
    const isAwaited = this.#done.length > 0 && graceMs < timeoutMs;
    try {
      const limited = isAwaited ? clock.withinGrace(working) : within(working, timeoutMs, "the transaction");
      // Should shutting fail, nothing else waits for it.
      limited.catch(ignore);
      this.#connection.setShut(true);
      await limited;
      const quick = !blocked && clock.waitedMs < slowMs;
      return () => this.#keep(member, quick);
    } catch (error) {
      this.#drop(member);
      if (job.sharing && clock.waitedMs >= slowMs) this.#host.pace.observe(job.sharing.kind, false);
      if (error !== overdue) {
        job.reject((error as { code?: unknown })?.code === "SQLITE_READONLY" ? bareWrite(error) : error);
        return ignore;
      }
      // It is still running, and a write of its on the bare handle would now commit by itself.
      const ended = member.returned ? sleep(leftoversMs) : working;
      this.#host.repeatAfter(queued, within(ended.catch(ignore), timeoutMs, "the transaction"));
      return ignore;
    } finally {
      this.#waitedMs += clock.waitedMs;
    }
  }

  #keep(member: Member<Db>, quick: boolean): void {
    try {
      this.#connection.setShut(false);
      for (const { sql, parameters } of member.lasts) {
        if (this.#run(sql, parameters) === 0) throw new Error(endedByHandler);
      }
      // This throws if the member has swallowed the loss of the transaction, which must not be put down to the next.
      this.#connection.exec(this.#done.length > 0 ? releaseAndSave : save);
    } catch (error) {
      this.#drop(member);
      member.queued.job.reject(error);
      return;
    }
    this.#done.push(member);
    this.present = undefined;
    const { sharing } = member.queued.job;
    if (sharing) this.#host.pace.observe(sharing.kind, quick);
  }

  /** Takes back the writes of the member which is at work. Its savepoint stays, for the next. */
  #drop({ transaction }: Member<Db>): void {
    transaction.guard.end("rolledBack");
    this.present = undefined;
    if (this.#done.length > 0) {
      try {
        this.#connection.exec("ROLLBACK TO skald_member");
        return;
      } catch {
        // The failure took the whole transaction with it, as ON CONFLICT ROLLBACK and a full disk do.
      }
    }
    this.#lose();
  }

  #lose(culprit?: Member<Db>, error?: unknown): void {
    const lost = this.#done;
    this.#done = [];
    this.#closed = true;
    for (const member of lost.reverse()) {
      member.transaction.guard.end("rolledBack");
      if (member === culprit) member.queued.job.reject(error);
      else this.#host.repeat(member.queued);
    }
    try {
      this.#connection.rollBack();
    } catch {
      // The next `begin` tries again, and tells its own caller.
    }
  }

  #lend(lasts: Statement[]): Transaction<Db> {
    const { db, use } = this.#connection;
    const guard = new SqliteGuard(db, use);
    const run = (sql: string, ...parameters: Parameter[]): number => guard.sendOwn(() => this.#run(sql, parameters));
    return {
      guard,
      tx: lendDatabase(db, guard),
      first: noResult,
      hasSavepoint: false,
      run,
      all: (sql, ...parameters) => guard.sendOwn(() => this.#all(sql, parameters)),
      runLast: (statement) => void lasts.push(statement),
    };
  }

  #resultOf({ sql, parameters, wantsRows }: Statement): StatementResult {
    return wantsRows ? { rows: this.#all(sql, parameters), count: 0 } : { rows: [], count: this.#run(sql, parameters) };
  }

  #all(sql: string, parameters: readonly Parameter[]): Columns[] {
    return this.#connection.use(() => this.#connection.prepare(sql).all(parameters) as Columns[]);
  }

  #run(sql: string, parameters: readonly Parameter[]): number {
    return this.#connection.use(() => Number(this.#connection.prepare(sql).run(parameters).changes));
  }
}

function bareWrite(cause: unknown): Error {
  return new Error("after an await, a handler can write only through tx and statements prepared from it", { cause });
}
