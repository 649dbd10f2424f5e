import { createHash } from "node:crypto";

/** Choices that depend only on a seed and a label, so that one part of a run cannot disturb another's. */
export class Random {
  #state;

  constructor(seed, label) {
    this.#state = createHash("sha256").update(`${seed}/${label}`).digest().readUInt32LE() || 1;
  }

  /** From 0 to below 1, by xorshift. */
  next() {
    this.#state ^= this.#state << 13;
    this.#state ^= this.#state >>> 17;
    this.#state ^= this.#state << 5;
    return (this.#state >>> 0) / 2 ** 32;
  }

  chance(share) {
    return this.next() < share;
  }

  /** A whole number, both ends included. */
  between(low, high) {
    return low + Math.floor(this.next() * (high - low + 1));
  }

  pick(items) {
    return items[this.between(0, items.length - 1)];
  }

  shuffled(items) {
    const ranked = items.map((item) => [this.next(), item]);
    return ranked.sort(([a], [b]) => a - b).map(([, item]) => item);
  }
}
