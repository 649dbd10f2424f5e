import { type Dialect, savepointStatementsIn } from "./sql-text.js";

/** Follows a transaction's savepoints, for what is kept in memory and must be rolled back with them. */
export class Savepoints {
  readonly #dialect: Dialect;
  readonly #open: { readonly name: string; readonly kept: number }[] = [];
  readonly #takeBacks: (() => void)[] = [];

  constructor(dialect: Dialect) {
    this.#dialect = dialect;
  }

  get anyOpen(): boolean {
    return this.#open.length > 0;
  }

  /** `takeBack` is called if the transaction rolls back to a savepoint that is open now. */
  onRollBack(takeBack: () => void): void {
    this.#takeBacks.push(takeBack);
  }

  /** Call this with each text that is run, in the order in which the database runs them. */
  follow(sql: string): void {
    for (const { verb, name } of savepointStatementsIn(sql, this.#dialect)) {
      if (verb === "SAVEPOINT") {
        this.#open.push({ name, kept: this.#takeBacks.length });
        continue;
      }
      const index = this.#open.findLastIndex((open) => open.name === name);
      const savepoint = this.#open[index];
      if (!savepoint) continue;
      this.#open.length = verb === "RELEASE" ? index : index + 1;
      if (verb === "ROLLBACK") for (const takeBack of this.#takeBacks.splice(savepoint.kept)) takeBack();
    }
  }
}
