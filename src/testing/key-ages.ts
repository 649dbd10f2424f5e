interface Change {
  readonly expiresAt: number;
  /** Names the participant's state after it, which says what times the key's row held by then. */
  readonly state: string;
}

/**
 * The barrier reads the clock for one thing: whether an outside call's key has outlived its `keyLifetime`. It counts
 * from one of the attempts that have changed the key's row, so the last of those that is too old decides its answer.
 */
export class KeyAges {
  readonly #changes = new Map<string, Change[]>();

  /** Its part of a state's key. */
  state(now: number): unknown {
    return [...this.#changes].map(([key, changes]) => [
      key,
      changes.map(({ expiresAt, state }) => [Math.max(0, expiresAt - now), state]),
    ]);
  }

  /** Empty if none is too old. */
  lastExpired(key: string, now: number): string {
    return this.#changes.get(key)?.findLast(({ expiresAt }) => expiresAt <= now)?.state ?? "";
  }

  record(key: string, change: Change): void {
    this.#changes.set(key, [...(this.#changes.get(key) ?? []), change]);
  }

  /** For a key whose call has its verdict. */
  forget(key: string): void {
    this.#changes.delete(key);
  }
}
