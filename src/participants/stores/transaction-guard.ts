import { currentScope, type OnStray } from "../../runtime/handler-scope.js";
import { andThen, isPromise, type MaybePromise } from "../../runtime/maybe-promise.js";
import { Leftovers } from "./leftovers.js";
import { NestedTransactions } from "./nested-transactions.js";
import { Patience } from "./patience.js";
import { Savepoints } from "./savepoints.js";
import { type Dialect, refuseTransactionControl } from "./sql-text.js";

/** What an adapter passes a handler's use of `tx` through. */
export interface Guard {
  /**
   * Sends one statement, or throws if the handler may not. Give its text where the handler wrote it.
   * `cancel` ends a statement that would not end by itself, such as a cursor that is left open.
   */
  send<T>(sql: string | undefined, send: () => T, cancel?: () => unknown): T;
  /** Runs a nested transaction as a savepoint. */
  nest<T>(work: () => MaybePromise<T>): Promise<T>;
  /** For libraries whose queries run only when awaited: call `built` with each write, and `used` when it is run. */
  built(write: object): void;
  used(write: object): void;
}

/** Sends a handler's statement when it sees fit. A cursor's must be sent at once. */
export type Pacer = <T>(sql: string | undefined, send: () => T, isCursor: boolean) => Promise<T>;

const unfinished = "the handler left work unfinished when it returned: await everything that uses tx";
const ended = "this transaction has ended, so its tx and statements can no longer be used";
const tooLate =
  "this handler has used tx long after it returned, so it commits nothing more in this process: await everything that uses tx";

class Refusal extends Error {}

/** The scope of user code that was given a transaction. */
class TransactionScope extends Leftovers {
  readonly guard: TransactionGuard;

  constructor(guard: TransactionGuard, onStray: OnStray) {
    super(onStray);
    this.guard = guard;
  }
}

/** Keeps a handler's writes all or nothing with one transaction, whatever it leaves running. */
export class TransactionGuard implements Guard {
  /** The errors of the handler's statements, whether or not it caught them. */
  readonly failures: unknown[] = [];
  readonly savepoints: Savepoints;
  readonly dialect: Dialect;
  readonly #database: object;
  readonly #runSql: (sql: string) => MaybePromise<unknown>;
  readonly #inFlight = new Map<Promise<unknown>, (() => unknown) | undefined>();
  #pacer: Pacer | undefined;
  #nested: NestedTransactions | undefined;
  /** Of the handler's writes. Those of a handler that rejects are `discarded` while the transaction goes on. */
  #state: "open" | "returned" | "discarded" | "committed" = "open";
  #ended = false;
  #caller: { name: string; scope: TransactionScope; onStray: OnStray } | undefined;
  #spoiled: { error: unknown } | undefined;
  readonly #unusedWrites = new Set<object>();
  /** Also true if what committed is a rejection. */
  #committed = false;
  #returnedAt = 0;
  /** The first use of `tx` after the handler returned. */
  #lateUse: { error: Error; afterMs: number } | undefined;

  /** `database` stands for the pool or the handle. `runSql` sends Skald's own statements. */
  constructor(database: object, dialect: Dialect, runSql: (sql: string) => MaybePromise<unknown>) {
    this.#database = database;
    this.dialect = dialect;
    this.#runSql = runSql;
    this.savepoints = new Savepoints(dialect);
  }

  /** A transaction that a handler begins by itself would commit once for each attempt, or wait for the handler's. */
  static refuseNesting(database: object): void {
    for (let scope = currentScope(); scope; scope = scope.outer) {
      if (!(scope instanceof TransactionScope) || scope.guard.#database !== database) continue;
      const { guard } = scope;
      if (guard.#committed) continue;
      if (guard.#ended) {
        throw new Error(
          "this work stems from a handler that failed and may run again, so it cannot begin a transaction: start lasting work outside handlers",
        );
      }
      const error = new Error("a transaction cannot begin inside another on the same database; use its tx");
      if (guard.#state === "returned") guard.spoil(error);
      throw error;
    }
  }

  /** Calls the user's code. `tx` works until that returns or throws, and its statements have ended by then. */
  call<T>(name: string, code: () => MaybePromise<T>, onStray: OnStray): MaybePromise<T> {
    // A transaction may time out while the input is being parsed.
    if (this.#ended) throw new Error(ended);
    const scope = new TransactionScope(this, (error) => this.#stray(error));
    this.#caller = { name, scope, onStray };
    const fail = (error: unknown): MaybePromise<never> =>
      andThen(this.#close(), () => {
        throw error;
      });
    const succeed = (value: T): MaybePromise<T> => andThen(this.#close(), () => value);
    let result: MaybePromise<T>;
    try {
      result = scope.run(() => {
        const returned = code();
        // A query that is returned as it was built runs only when its `then` is called, which must be in the scope.
        return isPromise(returned) ? Promise.resolve(returned) : returned;
      });
    } catch (error) {
      return fail(error);
    }
    return isPromise(result) ? result.then(succeed, fail) : succeed(result);
  }

  send<T>(sql: string | undefined, send: () => T, cancel?: () => unknown): T {
    const pacer = this.#pacer;
    return this.#send(sql, pacer ? () => pacer(sql, send, cancel !== undefined) as T : send, cancel);
  }

  #send<T>(sql: string | undefined, send: () => T, cancel?: () => unknown): T {
    this.check();
    if (sql !== undefined) refuseTransactionControl(sql, this.dialect);
    this.#nested?.countStatement();
    // On SQLite a text may only be prepared here, so its savepoints are followed where it is run.
    if (sql !== undefined && this.dialect === "postgres") this.savepoints.follow(sql);
    let result: T;
    try {
      result = send();
    } catch (error) {
      this.failures.push(error);
      throw error;
    }
    if (!isPromise(result)) return result;
    const sent: Promise<unknown> = Promise.resolve(result).then(
      (value) => {
        this.#inFlight.delete(sent);
        return value;
      },
      (error) => {
        this.#inFlight.delete(sent);
        this.failures.push(error);
        throw error;
      },
    );
    this.#inFlight.set(sent, cancel);
    return sent as T;
  }

  /** For test kits, on PostgreSQL, where every statement gives a promise. */
  pace(pacer: Pacer): void {
    this.#pacer = pacer;
  }

  /** Sends Skald's own SQL. If a handler asked for it, as through `outbox.join`, it counts as the handler's. */
  sendOwn<T>(send: () => T): T {
    if (this.#caller && currentScope() === this.#caller.scope) return this.send(undefined, send);
    if (this.#ended) throw new Error(ended);
    return send();
  }

  nest<T>(work: () => MaybePromise<T>): Promise<T> {
    this.#nested ??= new NestedTransactions(
      (sql) =>
        this.send(undefined, () => {
          this.savepoints.follow(sql);
          return this.#runSql(sql);
        }),
      (error) => this.spoil(error),
    );
    return this.#nested.run(work);
  }

  built(write: object): void {
    this.#unusedWrites.add(write);
  }

  used(write: object): void {
    this.#unusedWrites.delete(write);
  }

  /** Counts a write that is held in memory as a statement. `takeBack` is called if its savepoint is rolled back. */
  hold(takeBack: () => void): void {
    this.#send(undefined, () => this.savepoints.onRollBack(takeBack));
  }

  /** Throws unless the handler may still use `tx`. */
  check(): void {
    if (this.#state === "open") return;
    const error = new Refusal(this.#state === "returned" ? unfinished : ended);
    this.#lateUse ??= { error, afterMs: performance.now() - this.#returnedAt };
    if (this.#state === "returned") this.spoil(error);
    else if (this.#state === "committed") this.#tellOfLoss(error);
    throw error;
  }

  /** Keeps the transaction from committing the handler's writes. */
  spoil(error: unknown): void {
    this.#spoiled ??= { error };
  }

  /** The handler's writes are being taken back, so what it left running no longer matters. */
  discard(): void {
    if (!this.#ended) this.#state = "discarded";
  }

  /** Waits for what the handler left running, and throws if its work is not whole. */
  finish(limitMs: number): MaybePromise<void> {
    if (this.#state !== "returned" || !this.#caller) return;
    const { name, scope } = this.#caller;
    const shown = (): boolean => this.#spoiled !== undefined || this.#ended;
    const patience = Patience.of(this.#database, name);
    if ((patience.lateByMs ?? 0) > limitMs) this.spoil(new Error(tooLate));
    const waiting =
      (scope.possible || patience.leastMs > 0) &&
      !shown() &&
      scope.outwait(patience, limitMs, this.failures.length > 0, shown);
    return andThen<unknown, void>(waiting, () => this.confirm());
  }

  /** Call this just before COMMIT, if anything was awaited since `finish`. */
  confirm(): void {
    if (this.#state !== "returned") return;
    if (this.#spoiled) throw this.#spoiled.error;
    if (this.#unusedWrites.size > 0) throw new Error("the handler built a write and never ran it: await or execute it");
  }

  end(as: "committed" | "rolledBack"): void {
    if (this.#ended) return;
    this.#ended = true;
    this.#committed = as === "committed";
    this.#state = this.#committed && this.#state !== "discarded" ? "committed" : "discarded";
    this.#caller?.scope.forget();
    // A ROLLBACK would wait behind the cursor of a handler that has timed out.
    for (const cancel of this.#inFlight.values()) cancel?.();
    // It came while COMMIT was on its way.
    if (this.#state === "committed" && this.#lateUse) this.#tellOfLoss(this.#lateUse.error);
  }

  /** The handler may catch the refusal, and then nobody would know of the write that is missing. */
  #tellOfLoss(error: Error): void {
    if (!this.#caller) return;
    Patience.of(this.#database, this.#caller.name).neverRunOut(this.#lateUse?.afterMs ?? 0);
    this.#caller.onStray(error);
  }

  #close(): MaybePromise<unknown> {
    if (this.#state === "open") this.#state = "returned";
    this.#returnedAt = performance.now();
    if (this.#inFlight.size === 0) return;
    this.spoil(new Error(unfinished));
    for (const cancel of this.#inFlight.values()) cancel?.();
    return Promise.allSettled(this.#inFlight.keys());
  }

  #stray(error: unknown): void {
    // `check` has dealt with its own errors, also those that a library has wrapped.
    if (error instanceof Refusal || (error as Error | undefined)?.cause instanceof Refusal) return;
    if (this.#state === "open" || this.#state === "returned") this.spoil(error);
    this.#caller?.onStray(error);
  }
}
