import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import Denque from "denque";
import { outsideScopes } from "../../runtime/handler-scope.js";
import { endOfTurn } from "../../runtime/maybe-promise.js";
import type { Sharing, Transaction, Work } from "./driver.js";
import { Job } from "./job.js";
import { Pace } from "./pace.js";
import { SqliteConnection, type SqliteHandle } from "./sqlite-connection.js";
import { type GroupHost, type QueuedJob, SqliteGroup } from "./sqlite-group.js";
import { TransactionGuard } from "./transaction-guard.js";

/** Each commit blocks the process for an fsync, so a long chain of them must let timers and sockets in. */
const commitsPerTurn = 16;

/** A handle has one transaction at a time, so all work on it takes turns here, and what has gathered shares a commit. */
export class Writer<Db extends SqliteHandle> implements GroupHost<Db> {
  readonly pace = new Pace();
  readonly #connection: SqliteConnection<Db>;
  readonly #queue = new Denque<QueuedJob<Db>>();
  #group: SqliteGroup<Db> | undefined;
  #draining = false;
  #sinceTurn = 0;
  /** Jobs that a group gave up waiting for, and that have not ended. */
  #stragglers = 0;

  constructor(db: Db) {
    this.#connection = new SqliteConnection(db);
  }

  transaction<T>(work: Work<Db, T>, timeoutMs: number, sharing?: Sharing): Promise<T> {
    TransactionGuard.refuseNesting(this.#connection.db);
    const job = new Job(work, sharing);
    this.#queue.push({ job, timeoutMs, deadline: performance.now() + timeoutMs, kind: sharing?.kind });
    this.#wake();
    return job.result;
  }

  /** The transaction that `tx` is lent for, while that lasts. */
  transactionOf(tx: Db): Transaction<Db> | undefined {
    const present = this.#group?.present;
    return present?.tx === tx ? present : undefined;
  }

  repeat({ job, timeoutMs }: QueuedJob<Db>): void {
    this.#queue.unshift({ job, timeoutMs, deadline: performance.now() + timeoutMs, kind: undefined });
    this.#wake();
  }

  repeatAfter(queued: QueuedJob<Db>, ended: Promise<unknown>): void {
    this.#stragglers++;
    ended
      .finally(() => {
        this.#stragglers--;
        if (!this.#group) this.#rest();
      })
      .then(() => this.repeat(queued), queued.job.reject);
  }

  #wake(): void {
    if (this.#draining) return;
    this.#draining = true;
    void outsideScopes(() => this.#drain());
  }

  /** It awaits only where it must, so that no other code runs between synchronous handlers and their commit. */
  async #drain(): Promise<void> {
    const queue = this.#queue;
    if (this.#sinceTurn >= commitsPerTurn) await this.#letOthersIn();
    else if (queue.peekFront()?.kind !== undefined) await endOfTurn();
    while (!queue.isEmpty()) {
      const group = this.#begin();
      if (group) {
        do {
          const adding = group.add(queue.shift() as QueuedJob<Db>);
          if (adding) (await adding)();
        } while (this.#next() && group.takes(queue.peekFront() as QueuedJob<Db>));
        group.commit();
        this.#sinceTurn++;
      }
      this.#rest();
      if (!queue.isEmpty()) await (group ? this.#letOthersIn() : sleep(1 + Math.random() * 4));
    }
    this.#draining = false;
  }

  /** If it cannot, it fails the jobs that can wait no longer. */
  #begin(): SqliteGroup<Db> | undefined {
    const queue = this.#queue;
    for (let queued = this.#next(); queued; queued = this.#next()) {
      try {
        if (performance.now() >= queued.deadline) {
          throw new Error(`the database stayed locked for more than ${queued.timeoutMs} ms`);
        }
        if (this.#connection.begin()) this.#group = new SqliteGroup(this.#connection, this);
        break;
      } catch (error) {
        queue.shift();
        queued.job.reject(error);
      }
    }
    return this.#group;
  }

  #next(): QueuedJob<Db> | undefined {
    while (this.#queue.peekFront()?.job.shed()) this.#queue.shift();
    return this.#queue.peekFront();
  }

  #rest(): void {
    this.#group = undefined;
    try {
      // A transaction that could not be rolled back will be, with whatever has been written into it.
      this.#connection.setShut(this.#stragglers > 0 || this.#connection.begun);
    } catch {
      // A handle that is busy or broken fails the next `begin`, which has a caller to tell.
    }
  }

  #letOthersIn(): Promise<void> {
    this.#sinceTurn = 0;
    return nextTurn();
  }
}
