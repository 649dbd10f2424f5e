// A log's messages are `[format, writer, part, parts, bytes]`. The parts of one batch join into a list of records.
// A message of no parts is a fence.
import { SkaldError } from "../../core/errors.js";
import type { Bus } from "../../transport/bus.js";
import { msgpack } from "../../transport/codec.js";
import { asBuffer, requireFormat, StorageFault, streamInfo } from "../../transport/jetstream/api.js";
import { type Range, readStream } from "../../transport/jetstream/read-stream.js";
import { streamName } from "../namespace.js";
import { type LogRecord, type StoredSaga, Table } from "./records.js";

const logFormat = 1;

export interface Frame {
  readonly writer: string;
  readonly part: number;
  readonly parts: number;
  readonly bytes: Uint8Array;
}

export function packFrame({ writer, part, parts, bytes }: Frame): Uint8Array {
  return msgpack.pack([logFormat, writer, part, parts, bytes]);
}

export function unpackFrame(data: Uint8Array, stream: string): Frame {
  const [, writer, part, parts, bytes] = unpackStored(data, `a message of ${stream}`, logFormat);
  return { writer, part, parts, bytes } as Frame;
}

/** Every stored message is a list that begins with its format. */
export function unpackStored(data: Uint8Array, what: string, format: number): unknown[] {
  let fields: unknown;
  try {
    fields = msgpack.unpack(asBuffer(data));
  } catch {
    fields = undefined;
  }
  if (!Array.isArray(fields)) throw new StorageFault(`${what} is not in a format that this release of Skald reads`);
  requireFormat(fields[0], format, what);
  return fields;
}

export interface Batch {
  /** The sequence of its first part. */
  readonly seq: number;
  readonly records: readonly LogRecord[];
}

/** Yields the complete batches of a log, a chunk at a time. */
export async function* readLog(bus: Bus, partition: number, range: Range): AsyncGenerator<Batch[]> {
  const stream = streamName(bus, `log_${partition}`);
  let last = range.from === undefined ? undefined : range.from - 1;
  let parts: Uint8Array[] = [];
  for await (const chunk of readStream(bus, stream, range)) {
    const batches: Batch[] = [];
    for (const { seq, data } of chunk) {
      if (last !== undefined && seq !== last + 1) await explainGap(bus, stream, last);
      last = seq;
      const frame = unpackFrame(data, stream);
      // A batch that a fence cut short was never acknowledged, so nothing was done about it.
      if (frame.part === 0) parts = [];
      if (frame.parts === 0 || frame.part !== parts.length || parts.push(frame.bytes) < frame.parts) continue;
      const bytes = parts.length === 1 ? asBuffer(frame.bytes) : Buffer.concat(parts);
      batches.push({ seq: seq - frame.part, records: msgpack.unpack(bytes) });
    }
    yield batches;
  }
  if (last !== range.to) await explainGap(bus, stream, last ?? 0);
}

async function explainGap(bus: Bus, stream: string, last: number): Promise<never> {
  const { state } = await streamInfo(bus, stream);
  if (!state.num_deleted) throw new SkaldError("unavailable", `${stream} was trimmed while it was being read`);
  throw new StorageFault(`${stream} has lost messages after sequence ${last}: restore it from a backup`);
}

/** The sagas that a log holds up to the fence at `to`. Throws `unavailable` if a trim overtakes the replay. */
export async function replayLog(
  bus: Bus,
  partition: number,
  to: number,
  signal?: AbortSignal,
): Promise<Map<string, StoredSaga>> {
  const table = new Table();
  await foldLog(bus, partition, table, { to, signal });
  table.requireWhole(streamName(bus, `log_${partition}`));
  return table.entries;
}

/** The sagas that a log holds now, for a reader who fences nobody. Throws `unavailable` if a trim overtakes it. */
export async function peekLog(bus: Bus, partition: number, signal?: AbortSignal): Promise<Map<string, StoredSaga>> {
  const stream = streamName(bus, `log_${partition}`);
  const { first_seq, last_seq } = (await streamInfo(bus, stream)).state;
  const table = new Table();
  if (last_seq > 0) await foldLog(bus, partition, table, { from: first_seq, to: last_seq, signal });
  table.requireWhole(stream);
  return table.entries;
}

async function foldLog(bus: Bus, partition: number, table: Table, range: Range): Promise<void> {
  for await (const batches of readLog(bus, partition, range)) {
    for (const { seq, records } of batches) for (const record of records) table.apply(record, seq);
  }
}
