// How stored messages carry their format. Those of the logs, the archive and the index are `[format, ...fields, checksum]`.

import { crc32 } from "node:zlib";
import type { Bus } from "../transport/bus.js";
import { decode, msgpack } from "../transport/codec.js";
import { asBuffer, Code, hasCode, requireFormat, StorageFault, type Stored } from "../transport/jetstream/api.js";
import { readLast } from "../transport/jetstream/checked-reads.js";

const storedFormat = 3;
const checksumBytes = 4;

export interface Unsealed {
  /** Format 1 has no checksum. */
  readonly format: 1 | 2 | typeof storedFormat;
  readonly fields: unknown[];
}

/** The checksum is the message's last four bytes, and covers all before them. Every later format must keep it there. */
export function seal(fields: readonly unknown[], format: number = storedFormat): Buffer {
  const message = msgpack.pack([format, ...fields, Buffer.alloc(checksumBytes)]);
  const end = message.length - checksumBytes;
  message.writeUInt32LE(crc32(message.subarray(0, end)), end);
  return message;
}

/**
 * Gives nothing for a message that is damaged, or that someone else published on the stream's subject. The readers'
 * proofs tell which it was: they miss the first, and not the second. Throws for the format of a later release.
 */
export function unseal(data: Uint8Array, stream: string): Unsealed | undefined {
  const message = asBuffer(data);
  let list: unknown;
  try {
    list = msgpack.unpack(message);
  } catch {
    return undefined;
  }
  if (!Array.isArray(list) || !Number.isInteger(list[0])) return undefined;
  if (list[0] === 1) {
    // One flipped bit turns a 3 into a 1, which would excuse the message from its checksum.
    return isIntact(Buffer.from(message).fill(3, 1, 2)) ? undefined : { format: 1, fields: list.slice(1) };
  }
  if (!isIntact(message)) return undefined;
  if (list[0] !== 2) requireFormat(list[0], storedFormat, `a message of ${stream}`);
  return { format: list[0], fields: list.slice(1, -1) };
}

function isIntact(message: Buffer): boolean {
  const end = message.length - checksumBytes;
  return end > 0 && message.readUInt32LE(end) === crc32(message.subarray(0, end));
}

/** The fields of one of Skald's JSON messages. One that is no map with a format is someone else's, and counts as absent. */
export function fieldsOf(data: Uint8Array, known: number, what: string): Record<string, unknown> | undefined {
  let body: Record<string, unknown>;
  try {
    body = decode(data);
  } catch {
    return undefined;
  }
  const { format, ...fields } = body;
  if (format === undefined) return undefined;
  requireFormat(format, known, what);
  return fields;
}

export interface RecordOptions {
  /** Whether the reader writes the record again from what it knows, so that a damaged one may count as absent. */
  readonly rewrites?: boolean;
  /** What a person is to do about a damaged one. Default: what mends the catalog. */
  readonly advice?: string;
}

/** A subject's one message. A damaged one throws, unless the reader `rewrites` it. */
export async function readRecord(
  bus: Bus,
  stream: string,
  subject: string,
  { rewrites, advice = `restore ${stream}, or delete that stream and set your pauses again` }: RecordOptions = {},
): Promise<Stored | undefined> {
  const stored = await readLast(bus, stream, subject);
  if (stored !== "unreadable") return stored;
  if (!rewrites) throw new StorageFault(`${subject} is damaged on the broker's disk: ${advice}`);
  bus.logger.warn({ stream, subject }, "a record is damaged on the broker's disk, and counts as lost");
  return undefined;
}

/** The JSON message that a subject last had, in a stream that can be made again if it is gone. */
export async function readLatest(
  bus: Bus,
  stream: string,
  subject: string,
  format: number,
  options?: RecordOptions,
): Promise<Record<string, unknown> | undefined> {
  const stored = await readRecord(bus, stream, subject, options).catch((error) => {
    if (!hasCode(error, Code.noStream)) throw error;
  });
  return stored ? fieldsOf(stored.data, format, subject) : undefined;
}
