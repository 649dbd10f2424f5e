// The index says which page of the archive holds which saga. Each of its messages is a manifest of a run of pages.
import { hash } from "node:crypto";
import { splitSagaKey } from "../../core/names.js";
import type { PageLink } from "../../core/page-links.js";
import { asBuffer } from "../../transport/jetstream/api.js";
import { Field, statusIn, type WholeRecord } from "../log/records.js";
import { seal, unseal } from "../stored-message.js";
import type { Page } from "./pages.js";

export interface Manifest {
  /** The page before the first of these. */
  readonly before: PageLink;
  /** When the first of these pages was written. */
  readonly at: number;
  /** When the last was written, which tells it from another page at its sequence. Manifests from before 0.6.0 lack it. */
  readonly lastAt: number | undefined;
  /** The pages' sequences, and how many sagas each holds. */
  readonly pages: readonly number[];
  readonly counts: readonly number[];
  /** For each saga, in the pages' order, 32 bits, little-endian. `refHashes` is empty if no saga has a ref. */
  readonly keyHashes: Buffer;
  readonly refHashes: Buffer;
  /** Each `<saga> <status>` that occurs. */
  readonly kinds: readonly string[];
  readonly firstEndedAt: number;
  readonly lastEndedAt: number;
  /** If a rebuild wrote it, the sequence of that rebuild's marker. */
  readonly rebuild?: number;
}

/** Not the CRC-32 that picks the partition: within one partition, that has fewer bits left to tell keys apart. */
export function hashOf(text: string): number {
  return Number.parseInt(hash("sha256", text).slice(0, 8), 16);
}

/** Gathers pages into a manifest. */
export class ManifestDraft {
  readonly #before: PageLink;
  readonly #pages: number[] = [];
  readonly #counts: number[] = [];
  readonly #keyHashes: number[] = [];
  readonly #refHashes: number[] = [];
  readonly #kinds = new Set<string>();
  #at = 0;
  #firstEndedAt = Infinity;
  #lastEndedAt = 0;
  /** The newest page so far. */
  newest: PageLink;

  constructor(before: PageLink) {
    this.#before = before;
    this.newest = before;
  }

  get sagas(): number {
    return this.#keyHashes.length;
  }

  /** When its first page was written. */
  get at(): number {
    return this.#at;
  }

  add(page: PageLink, records: readonly WholeRecord[]): void {
    if (this.#pages.push(page[0]) === 1) this.#at = page[1];
    this.#counts.push(records.length);
    this.newest = page;
    for (const record of records) {
      const [, key, , , , endedAt, , , , , ref] = record;
      this.#keyHashes.push(hashOf(key));
      this.#refHashes.push(ref === null ? 0 : hashOf(ref));
      this.#kinds.add(`${splitSagaKey(key).saga} ${statusIn(record)}`);
      this.#firstEndedAt = Math.min(this.#firstEndedAt, endedAt);
      this.#lastEndedAt = Math.max(this.#lastEndedAt, endedAt);
    }
  }

  finish(): Manifest {
    return {
      before: this.#before,
      at: this.#at,
      lastAt: this.newest[1],
      pages: this.#pages,
      counts: this.#counts,
      keyHashes: hashBytes(this.#keyHashes),
      refHashes: hashBytes(this.#refHashes.some(Boolean) ? this.#refHashes : []),
      kinds: [...this.#kinds],
      firstEndedAt: this.#firstEndedAt,
      lastEndedAt: this.#lastEndedAt,
    };
  }
}

function hashBytes(hashes: readonly number[]): Buffer {
  const bytes = Buffer.alloc(4 * hashes.length);
  for (const [index, value] of hashes.entries()) bytes.writeUInt32LE(value, 4 * index);
  return bytes;
}

/** The pages of a manifest that hold a saga whose key or ref has this hash. */
export function pagesWith(manifest: Manifest, of: "keyHashes" | "refHashes", wanted: number): number[] {
  const { pages, counts, [of]: hashes } = manifest;
  if (hashes.length === 0) return [];
  let offset = 0;
  return pages.filter((_, index) => {
    let found = false;
    for (const end = offset + 4 * (counts[index] as number); offset < end; offset += 4) {
      found ||= hashes.readUInt32LE(offset) === wanted;
    }
    return found;
  });
}

/** For each page of a manifest, the hash of its first saga's key. */
export function firstKeyHashes({ pages, counts, keyHashes }: Manifest): Map<number, number> {
  let offset = 0;
  const hashes = new Map<number, number>();
  for (const [index, seq] of pages.entries()) {
    hashes.set(seq, keyHashes.readUInt32LE(offset));
    offset += 4 * (counts[index] as number);
  }
  return hashes;
}

/** After a lost tail, another page may have taken the sequence of the one that a manifest names. */
export function holds({ records }: Page, keyHash: number): boolean {
  return records.some((record) => hashOf(record[Field.key]) === keyHash);
}

/** A message with no manifest. An owner writes one and reads up to it, which proves that no replica's lag hid anything. */
export function packMarker(): Uint8Array {
  return seal([]);
}

/** Stored format: a field's number is its place here, and `pages` is stored as the steps between them. Only ever append. */
const layout = [
  "before",
  "at",
  "pages",
  "counts",
  "keyHashes",
  "refHashes",
  "kinds",
  "firstEndedAt",
  "lastEndedAt",
  "lastAt",
  "rebuild",
] as const satisfies (keyof Manifest)[];

export function packManifest(manifest: Manifest): Uint8Array {
  const stored = { ...manifest, pages: manifest.pages.map((seq, index, pages) => seq - (pages[index - 1] ?? 0)) };
  const fields = layout.map((name) => stored[name]);
  return seal(fields.slice(0, fields.findLastIndex((field) => field !== undefined) + 1));
}

/** An index of format 1 is not read. It proves nothing, so it is rebuilt from the archive. */
export function unpackManifest(data: Uint8Array, stream: string): Manifest | undefined {
  const message = unseal(data, stream);
  // A marker and a spare amendment begin with no link.
  if (!message || message.format === 1 || !Array.isArray(message.fields[0])) return undefined;
  const stored = Object.fromEntries(layout.map((name, place) => [name, message.fields[place]])) as unknown as Manifest;
  const pages: number[] = [];
  for (const step of stored.pages) pages.push(step + (pages.at(-1) ?? 0));
  return { ...stored, pages, keyHashes: asBuffer(stored.keyHashes), refHashes: asBuffer(stored.refHashes) };
}
