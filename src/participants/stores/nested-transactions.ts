import { AsyncLocalStorage } from "node:async_hooks";
import type { MaybePromise } from "../../runtime/maybe-promise.js";

/** A nested transaction, or the outermost. */
interface Level {
  readonly of: NestedTransactions;
  readonly outer?: Level;
  /** The levels inside it take turns, since savepoints that overlap would roll back each other's writes. */
  last: Promise<unknown>;
  /** A statement from outside it was sent while it was open, so a rollback would take that back too. */
  shared?: true;
  /** Its work has returned or thrown. */
  over?: true;
  rolledBack?: true;
}

const levels = new AsyncLocalStorage<Level>();

function ignore(): void {}

/** The savepoints that stand for an ORM's nested transactions within one real transaction. */
export class NestedTransactions {
  readonly #runSql: (sql: string) => MaybePromise<unknown>;
  readonly #spoil: (error: Error) => void;
  readonly #top: Level = { of: this, last: Promise.resolve() };
  #innermost = this.#top;

  constructor(runSql: (sql: string) => MaybePromise<unknown>, spoil: (error: Error) => void) {
    this.#runSql = runSql;
    this.#spoil = spoil;
  }

  run<T>(work: () => MaybePromise<T>): Promise<T> {
    const outer = this.#callersLevel();
    const result = outer.last.then(() => this.#inSavepoint({ of: this, outer, last: Promise.resolve() }, work));
    outer.last = result.then(ignore, ignore);
    // `result` has a handler now, and a failure that nobody awaits must still be an unhandled one.
    return result.then();
  }

  /** Call this before each statement. It throws for one that a rolled-back level left running. */
  countStatement(): void {
    const own = this.#callersLevel();
    for (let level = this.#innermost; level !== own && level.outer; level = level.outer) {
      if (!level.over) level.shared = true;
    }
  }

  async #inSavepoint<T>(level: Level, work: () => MaybePromise<T>): Promise<T> {
    const opening = this.#runSql("SAVEPOINT skald_nested");
    this.#innermost = level;
    try {
      await opening;
      try {
        return await levels.run(level, async () => work());
      } catch (error) {
        level.rolledBack = true;
        throw error;
      } finally {
        await level.last;
        await this.#leave(level);
      }
    } finally {
      this.#innermost = level.outer as Level;
    }
  }

  async #leave(level: Level): Promise<void> {
    if (level.rolledBack) {
      const { shared } = level;
      if (shared) this.#spoil(new Error("a nested transaction was rolled back while other queries ran beside it"));
      level.over = true;
      await this.#runSql("ROLLBACK TO SAVEPOINT skald_nested");
    }
    level.over = true;
    await this.#runSql("RELEASE SAVEPOINT skald_nested");
  }

  #callersLevel(): Level {
    let level = levels.getStore();
    for (; level?.of === this; level = level.outer) {
      if (level.rolledBack) throw new Error("this nested transaction was rolled back, so its tx can no longer be used");
      if (!level.over) return level;
    }
    return this.#top;
  }
}
