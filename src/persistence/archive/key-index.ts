import type { PageLink } from "../../core/page-links.js";

const bucketCount = 2 ** 16;
/** Sealing this many takes a few milliseconds, and the buckets' table adds half a byte to each. */
const sagasPerSegment = 2 ** 19;
const manifestsPerSegment = 2 ** 16;

/** What is kept in memory of a manifest of the index. */
export interface ManifestRef {
  /** In the index. */
  readonly seq: number;
  readonly firstPage: PageLink;
  readonly lastPageSeq: number;
}

/**
 * A hash table of bounded size. A hash's upper half picks the bucket, and a slot holds its lower half and a manifest's
 * number. While it fills, a bucket's slots are linked. Once it is sealed they lie side by side, and need no links.
 */
class Segment {
  readonly manifests: ManifestRef[] = [];
  size = 0;
  #slots = new Uint32Array(1024);
  /** Open: each bucket's newest slot, counted from 1. Sealed: where each bucket begins. */
  readonly #buckets = new Uint32Array(bucketCount + 1);
  #links: Uint32Array | undefined = new Uint32Array(1024);
  #bucketOf = new Uint16Array(1024);

  add(manifest: ManifestRef, hashes: Buffer): void {
    const number = this.manifests.push(manifest) - 1;
    const needed = this.size + hashes.length / 4;
    if (needed > this.#slots.length) {
      const length = Math.max(needed, Math.min(2 * needed, sagasPerSegment));
      this.#slots = filled(new Uint32Array(length), this.#slots);
      this.#links = filled(new Uint32Array(length), this.#links as Uint32Array);
      this.#bucketOf = filled(new Uint16Array(length), this.#bucketOf);
    }
    const [slots, links, buckets] = [this.#slots, this.#links as Uint32Array, this.#buckets];
    for (let offset = 0; offset < hashes.length; offset += 4) {
      const hash = hashes.readUInt32LE(offset);
      slots[this.size] = (hash << 16) | number;
      this.#bucketOf[this.size] = hash >>> 16;
      links[this.size] = buckets[hash >>> 16] as number;
      buckets[hash >>> 16] = ++this.size;
    }
  }

  /** A counting sort. Following the links would wait for memory at every slot, and take several times as long. */
  seal(): void {
    const [slots, bucketOf, buckets] = [this.#slots, this.#bucketOf, this.#buckets.fill(0)];
    const { size } = this;
    for (let slot = 0; slot < size; slot++) (buckets[bucketOf[slot] as number] as number)++;
    for (let bucket = 1; bucket <= bucketCount; bucket++) (buckets[bucket] as number) += buckets[bucket - 1] as number;
    const sorted = new Uint32Array(size);
    for (let slot = 0; slot < size; slot++)
      sorted[--(buckets[bucketOf[slot] as number] as number)] = slots[slot] as number;
    this.#slots = sorted;
    this.#links = undefined;
    this.#bucketOf = new Uint16Array();
  }

  find(hash: number, found: ManifestRef[]): void {
    const links = this.#links;
    const head = this.#buckets[hash >>> 16] as number;
    if (links) {
      for (let link = head; link !== 0; link = links[link - 1] as number) this.#match(link - 1, hash, found);
    } else {
      const end = this.#buckets[(hash >>> 16) + 1] as number;
      for (let place = head; place < end; place++) this.#match(place, hash, found);
    }
  }

  #match(place: number, hash: number, found: ManifestRef[]): void {
    const slot = this.#slots[place] as number;
    if (slot >>> 16 === (hash & 0xffff)) found.push(this.manifests[slot & 0xffff] as ManifestRef);
  }
}

function filled<List extends Uint16Array | Uint32Array>(larger: List, from: List): List {
  larger.set(from);
  return larger;
}

/**
 * Which manifests of the index may name a saga, by the hash of its key. A miss is certain, so a new saga starts without
 * asking the broker. It grows and expires a segment at a time, so it never has to be rebuilt.
 */
export class KeyIndex {
  #segments: Segment[] = [];
  #firstPageSeq = 0;

  /** `hashes` are those of the manifest's keys, as it stores them. */
  add(manifest: ManifestRef, hashes: Buffer): void {
    let open = this.#segments.at(-1);
    if (!open || open.size + hashes.length / 4 > sagasPerSegment || open.manifests.length === manifestsPerSegment) {
      open?.seal();
      open = new Segment();
      this.#segments.push(open);
    }
    open.add(manifest, hashes);
  }

  find(hash: number): ManifestRef[] {
    const found: ManifestRef[] = [];
    for (const segment of this.#segments) segment.find(hash, found);
    return found.length === 0 ? found : found.filter(({ lastPageSeq }) => lastPageSeq >= this.#firstPageSeq);
  }

  /** The oldest manifest that passes a test. */
  oldest(wanted: (manifest: ManifestRef) => boolean): ManifestRef | undefined {
    return this.#segments.find(({ manifests }) => wanted(manifests.at(-1) as ManifestRef))?.manifests.find(wanted);
  }

  /** The archive's pages before this sequence have expired. */
  expireBefore(pageSeq: number): void {
    this.#firstPageSeq = pageSeq;
    const open = this.#segments.at(-1);
    const isLive = ({ manifests }: Segment): boolean => manifests.some(({ lastPageSeq }) => lastPageSeq >= pageSeq);
    this.#segments = this.#segments.filter((segment) => segment === open || isLive(segment));
  }
}
