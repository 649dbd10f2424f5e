import { AsyncResource } from "node:async_hooks";
import type { MaybePromise } from "../../runtime/maybe-promise.js";
import type { Sharing, Transaction, Work } from "./driver.js";

/** Work that waits for a transaction, and its caller who waits for the commit. */
export class Job<Tx, T = unknown> {
  /** How long its work took when it last ran on PostgreSQL. It is infinite until that work returns or throws. */
  tookMs = 0;
  readonly sharing: Sharing | undefined;
  readonly result: Promise<T>;
  resolve!: (value: unknown) => void;
  reject!: (error: unknown) => void;
  readonly #work: Work<Tx, T>;
  readonly #caller = new AsyncResource("skald.job");

  constructor(work: Work<Tx, T>, sharing: Sharing | undefined) {
    this.#work = work;
    this.sharing = sharing;
    this.result = new Promise((resolve, reject) => {
      this.resolve = resolve as (value: unknown) => void;
      this.reject = reject;
    });
  }

  /** Fails the job if it is no longer wanted, and says whether it did. Only for a job that is not at work. */
  shed(): boolean {
    const reason = this.sharing?.unwanted?.();
    if (reason) this.reject(reason);
    return reason !== undefined;
  }

  /** In the caller's async context, so that it has its own trace, and no other job's handler is taken for its maker. */
  run(transaction: Transaction<Tx>): MaybePromise<unknown> {
    return this.#caller.runInAsyncScope(this.#work, undefined, transaction);
  }
}
