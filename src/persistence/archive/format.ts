// The archive holds ended sagas, many to a message: `[format, previous part or 0, is last part, bytes]`.
// The index says which message holds which: `[format, notes]`.
import { crc32 } from "node:zlib";
import { SkaldError } from "../../core/errors.js";
import { splitSagaKey } from "../../core/names.js";
import type { Bus } from "../../transport/bus.js";
import { msgpack } from "../../transport/codec.js";
import { asBuffer, fetchMessage, type Stored, streamInfo } from "../../transport/jetstream/api.js";
import { readStream } from "../../transport/jetstream/read-stream.js";
import { unpackStored } from "../log/reader.js";
import type { StoredSaga, WholeRecord } from "../log/records.js";
import { streamName } from "../namespace.js";

const archiveFormat = 1;
const indexFormat = 1;

export function packArchivePart(previousSeq: number, last: boolean, bytes: Uint8Array): Uint8Array {
  return msgpack.pack([archiveFormat, previousSeq, last, bytes]);
}

/**
 * The sagas of the archive's page that ends with this message. There are none if the page has expired,
 * or if the message is not a page's last part.
 */
export async function readPage(bus: Bus, message: number | Stored): Promise<WholeRecord[]> {
  const stream = streamName(bus, "archive");
  const parts: Uint8Array[] = [];
  for (let next = message; next !== 0; ) {
    const stored = typeof next === "number" ? await fetchMessage(bus, stream, { seq: next }) : next;
    if (!stored) {
      if ((await streamInfo(bus, stream)).state.first_seq > (next as number)) return [];
      // A deposed leader can miss a message that exists, and to believe it would run a saga twice.
      throw new SkaldError("unavailable", `${stream} did not show message ${next}`);
    }
    const [, previousSeq, last, bytes] = unpackStored(stored.data, `a message of ${stream}`, archiveFormat);
    if (parts.length === 0 && !last) return [];
    parts.unshift(bytes as Uint8Array);
    next = previousSeq as number;
  }
  return msgpack.unpack(Buffer.concat(parts));
}

/** What the index says of one page of the archive. */
export type PageNote = [
  seq: number,
  /** For each saga, the hash of its key and of its ref (0 for none), as 32 bits, little-endian. */
  hashes: Uint8Array,
  /** Each `<saga> <status>` that occurs. */
  kinds: string[],
  firstEndedAt: number,
  lastEndedAt: number,
];

export const hashOf: (text: string) => number = crc32;

export function noteOn(seq: number, entries: readonly StoredSaga[]): PageNote {
  const hashes = Buffer.alloc(8 * entries.length);
  const kinds = new Set<string>();
  entries.forEach(({ key, ref, status }, index) => {
    hashes.writeUInt32LE(hashOf(key), 8 * index);
    hashes.writeUInt32LE(ref === undefined ? 0 : hashOf(ref), 8 * index + 4);
    kinds.add(`${splitSagaKey(key).saga} ${status}`);
  });
  const times = entries.map(({ since }) => since);
  return [seq, hashes, [...kinds], Math.min(...times), Math.max(...times)];
}

export function hashesIn([, bytes]: PageNote, of: "key" | "ref"): number[] {
  const buffer = asBuffer(bytes);
  const hashes = [];
  for (let offset = of === "key" ? 0 : 4; offset < buffer.length; offset += 8) hashes.push(buffer.readUInt32LE(offset));
  return hashes;
}

export function packIndex(notes: readonly PageNote[]): Uint8Array {
  return msgpack.pack([indexFormat, notes]);
}

/** Yields the notes of one partition, or of all, oldest first, up to the index's sequence `to`. */
export async function* readIndex(
  bus: Bus,
  partition: number | "*",
  to: number,
  signal?: AbortSignal,
): AsyncGenerator<PageNote[]> {
  const stream = streamName(bus, "index");
  const subject = partition === "*" ? undefined : bus.subjects.index(partition);
  for await (const chunk of readStream(bus, stream, { to, subject, signal })) {
    yield chunk.flatMap(({ data }) => unpackStored(data, `a message of ${stream}`, indexFormat)[1] as PageNote[]);
  }
}
