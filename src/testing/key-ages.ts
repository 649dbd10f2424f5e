/**
 * The barrier reads the clock for one thing: whether an outside call's key has outlived its `keyLifetime`. It counts
 * from one of the attempts that have changed the key's row, so how many of those are too old decides its answer.
 */
export class KeyAges {
  readonly #expiries = new Map<string, number[]>();

  /** The times that are left, for a state's key. */
  state(now: number): unknown {
    return [...this.#expiries].map(([key, expiries]) => [key, expiries.map((at) => Math.max(0, at - now))]);
  }

  expiredCount(key: string, now: number): number {
    return this.#expiries.get(key)?.filter((at) => at <= now).length ?? 0;
  }

  note(key: string, expiresAt: number): void {
    this.#expiries.set(key, [...(this.#expiries.get(key) ?? []), expiresAt]);
  }

  /** For a key whose call has its verdict. */
  forget(key: string): void {
    this.#expiries.delete(key);
  }
}
