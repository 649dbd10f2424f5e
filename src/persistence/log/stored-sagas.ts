import { memoryBudget } from "../../runtime/memory.js";
import type { StoredSaga } from "./records.js";

/** A saga's entry, its key, and its places in the maps and timers. */
const entryBytes = 500;
/** A command on its way, without its payload. */
export const deliveryBytes = 1000;

/** One partition's sagas by key. They take no more memory than the partition's share, however their journals grow. */
export class StoredSagas extends Map<string, StoredSaga> {
  /** In memory, or reserved. */
  bytes = 0;
  readonly #partitions: number;
  #reserveOf = (_label: string): number => deliveryBytes;

  /** A reader who is not told the number of partitions takes the share of one in eight. */
  constructor(partitions = 8) {
    super();
    this.#partitions = partitions;
  }

  /** Says how much to keep free for the deliveries of a live saga, by its definition's label. */
  reserve(reserveOf: (label: string) => number): void {
    this.#reserveOf = reserveOf;
    for (const entry of this.values()) this.account(entry);
  }

  override set(key: string, entry: StoredSaga): this {
    const before = this.get(key);
    if (before && before !== entry) this.bytes -= before.accountedBytes;
    this.account(entry);
    return super.set(key, entry);
  }

  override delete(key: string): boolean {
    this.bytes -= this.get(key)?.accountedBytes ?? 0;
    return super.delete(key);
  }

  /** To be called when an entry has changed. */
  account(entry: StoredSaga): void {
    const fixed = entryBytes + (entry.ended ? 0 : this.#reserveOf(entry.label));
    const others = this.bytes - entry.accountedBytes;
    if (others + fixed + entry.residentBytes > memoryBudget.stored / this.#partitions) entry.spill();
    entry.accountedBytes = fixed + entry.residentBytes;
    this.bytes = others + entry.accountedBytes;
  }
}
