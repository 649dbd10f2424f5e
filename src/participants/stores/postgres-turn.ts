/** What it uses of `p-limit`. That package is only an ES module, which the declarations for CommonJS cannot import. */
interface Limit {
  (work: () => Promise<void>): Promise<void>;
  readonly pendingCount: number;
}

function ignore(): void {}

/** One transaction's right to a connection of the pool. */
export class Turn {
  readonly #limit: Limit;
  #free: () => void = ignore;
  #ended = false;

  constructor(limit: Limit) {
    this.#limit = limit;
  }

  /** Whether another transaction would begin if this turn ended. */
  get isAwaited(): boolean {
    return this.#limit.pendingCount > 0;
  }

  wait(): Promise<void> {
    return new Promise((begin) => {
      const last = (free: () => void): void => {
        this.#free = free;
        if (this.#ended) free();
        begin();
      };
      void this.#limit(() => new Promise<void>(last));
    });
  }

  /** Leaves its place to a connection that is still in use, until that is `freed`, and waits for another. */
  waitAgain(freed: Promise<unknown>): Promise<void> {
    void freed.then(this.#free, this.#free);
    this.#free = ignore;
    return this.wait();
  }

  end(): void {
    this.#ended = true;
    this.#free();
  }
}
