const fullMs = 1000;
/** The share of all time that one handler's commits may spend waiting for nothing. */
const refillRate = 0.01;

const byDatabase = new WeakMap<object, Map<string, Patience>>();

/**
 * How long a handler's commit may wait for what the handler left running. Only waiting tells a forgotten write from
 * the losing timer of a `Promise.race`, so waits that find nothing draw on a budget, which refills slowly.
 */
export class Patience {
  #leftMs = fullMs;
  #since = performance.now();

  static of(database: object, handler: string): Patience {
    const handlers = byDatabase.get(database) ?? new Map<string, Patience>();
    const patience = handlers.get(handler) ?? new Patience();
    byDatabase.set(database, handlers.set(handler, patience));
    return patience;
  }

  get leftMs(): number {
    const refilledMs = this.#leftMs + (performance.now() - this.#since) * refillRate;
    return Math.max(this.#leftMs, Math.min(refilledMs, fullMs));
  }

  spend(ms: number): void {
    this.#leftMs = Math.max(this.leftMs - ms, 0);
    this.#since = performance.now();
  }

  /** For a handler whose leftovers have used `tx` after the commit: from now on they get all the time there is. */
  neverRunOut(): void {
    this.#leftMs = Number.POSITIVE_INFINITY;
  }
}
