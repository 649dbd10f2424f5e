const minSlots = 1024;
const maxLoad = 0.7;

/**
 * Which archive messages may hold a saga, by the hash of its key: 12 bytes a slot, where a Map of keys would take ten
 * times that. A miss is certain, so a new saga starts without asking the broker.
 */
export class KeyIndex {
  #hashes = new Uint32Array(minSlots);
  /** 0 marks a free slot. */
  #seqs = new Float64Array(minSlots);
  #used = 0;
  #firstSeq = 1;

  add(hash: number, seq: number): void {
    if (seq < this.#firstSeq) return;
    if (this.#used >= this.#seqs.length * maxLoad) this.#rebuild();
    let slot = this.#home(hash);
    while (this.#seqs[slot] !== 0) slot = (slot + 1) % this.#seqs.length;
    this.#hashes[slot] = hash;
    this.#seqs[slot] = seq;
    this.#used++;
  }

  find(hash: number): number[] {
    const found: number[] = [];
    for (let slot = this.#home(hash); this.#seqs[slot] !== 0; slot = (slot + 1) % this.#seqs.length) {
      const seq = this.#seqs[slot] as number;
      if (this.#hashes[slot] === hash && seq >= this.#firstSeq) found.push(seq);
    }
    return found;
  }

  /** The archive has dropped everything before this sequence. The slots are freed when the table next fills. */
  expireBefore(seq: number): void {
    this.#firstSeq = Math.max(this.#firstSeq, seq);
  }

  /** A partition's hashes are all alike modulo the number of partitions, so they are mixed first. */
  #home(hash: number): number {
    return Math.floor(((Math.imul(hash, 0x9e3779b1) >>> 0) / 2 ** 32) * this.#seqs.length);
  }

  #rebuild(): void {
    const hashes = this.#hashes;
    const seqs = this.#seqs;
    const kept = seqs.reduce((count, seq) => (seq >= this.#firstSeq ? count + 1 : count), 0);
    const slots = Math.max(minSlots, Math.ceil((2 * kept) / maxLoad));
    this.#hashes = new Uint32Array(slots);
    this.#seqs = new Float64Array(slots);
    this.#used = 0;
    for (let slot = 0; slot < seqs.length; slot++) this.add(hashes[slot] as number, seqs[slot] as number);
  }
}
