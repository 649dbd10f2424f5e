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
  #lateByMs: number | undefined;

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

  /** The longest that the handler has taken from its return to a use of `tx` that the wait missed, if any did. */
  get lateByMs(): number | undefined {
    return this.#lateByMs;
  }

  /** What is waited even with nothing left in sight, since a callback on a shared connection never is. */
  get leastMs(): number {
    return this.#lateByMs === undefined ? 0 : Math.max(fullMs, 2 * this.#lateByMs);
  }

  /** For a handler whose leftovers have used `tx` after the wait: from now on they get all the time there is. */
  neverRunOut(lateByMs: number): void {
    this.#leftMs = Number.POSITIVE_INFINITY;
    this.#lateByMs = Math.max(this.#lateByMs ?? 0, lateByMs);
  }
}
