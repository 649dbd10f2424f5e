// A log's messages are frames: `writer, part, parts, bytes`. The parts of one block join into a list of records.
// A frame of no parts is a fence.
import type { Bus } from "../../transport/bus.js";
import { msgpack } from "../../transport/codec.js";
import { asBuffer, type StoredMessage } from "../../transport/jetstream/api.js";
import { type Range, readStream } from "../../transport/jetstream/read-stream.js";
import { keyIdOf, unlessAltered } from "../../transport/keys.js";
import { streamName } from "../namespace.js";
import { seal, unseal } from "../stored-message.js";
import type { Checkpoint } from "./checkpoint.js";
import type { LogRecord } from "./records.js";

export interface Frame {
  readonly writer: string;
  readonly part: number;
  readonly parts: number;
  readonly bytes: Uint8Array;
}

export function packFrame({ writer, part, parts, bytes }: Frame): Uint8Array {
  return seal([writer, part, parts, bytes]);
}

const placeOf = (partition: number): string => `log ${partition}`;

/** The bytes of one block. */
export function packRecords(bus: Bus, partition: number, records: readonly LogRecord[]): Uint8Array {
  return bus.keys.encrypt(msgpack.pack(records), placeOf(partition));
}

export interface Block {
  /** The sequences of its first and its last part. */
  readonly seq: number;
  readonly lastSeq: number;
  readonly writer: string;
  readonly format: number;
  /** Absent if it is in the clear. */
  readonly keyId: string | undefined;
  readonly records: readonly LogRecord[];
}

/** Joins frames into blocks, and remembers where a message is missing. */
export class FrameReader {
  /** The last sequence at which something is missing. Before the log's floor, that is only a trim. */
  missingSeq = 0;
  lastSeq: number;
  /** Whose frame the last message is. */
  writer: string | undefined;
  readonly #bus: Bus;
  readonly #place: string;
  readonly #stream: string;
  readonly #subject: string;
  /** The sequences of messages that are no frames: someone else's, or ones that fail their checksum. */
  readonly #strays = new Set<number>();
  #parts: Uint8Array[] = [];

  constructor(bus: Bus, partition: number, from = 1) {
    this.#bus = bus;
    this.#place = placeOf(partition);
    this.#stream = streamName(bus, `log_${partition}`);
    this.#subject = bus.subjects.log(partition);
    this.lastSeq = from - 1;
  }

  read({ seq, subject, data }: StoredMessage): Block | undefined {
    const follows = seq === this.lastSeq + 1;
    const previousWriter = this.writer;
    // Whoever may make a consumer can have it deliver bytes of their choice into the stream, but not under our subject.
    const { format = 0, fields = [] } = (subject === this.#subject && unseal(data, this.#stream)) || {};
    const [writer, part, parts, bytes] = fields as [string | undefined, number, number, Uint8Array];
    this.lastSeq = seq;
    this.writer = writer;
    if (writer === undefined) this.#strays.add(seq);
    // A block is written by compare-and-set, so the message before it was its writer's own.
    const displaced = format > 1 && parts > 0 && writer !== previousWriter;
    if (!follows || displaced) this.missingSeq = seq - 1;
    // A block that a fence cut short was never acknowledged, so nothing was done about it.
    if (part === 0 || this.missingSeq === seq - 1) this.#parts = [];
    if (writer === undefined || !parts || part !== this.#parts.length || this.#parts.push(bytes) < parts) return;
    const stored = parts === 1 ? bytes : Buffer.concat(this.#parts);
    const clear = unlessAltered(() => this.#bus.keys.decrypt(stored, this.#place));
    const records = clear && unpackRecords(clear);
    if (records) return { seq: seq - part, lastSeq: seq, writer, format, keyId: keyIdOf(stored), records };
    this.missingSeq = seq;
    return undefined;
  }

  /** A fence may follow any message, so only a later checkpoint shows that the one before it was an owner's last block. */
  requireEndsOf(epochs: Checkpoint["epochs"]): void {
    if (this.#strays.size === 0) return;
    for (const [, seq] of epochs) if (this.#strays.has(seq)) this.missingSeq = Math.max(this.missingSeq, seq);
  }
}

function unpackRecords(bytes: Uint8Array): LogRecord[] | undefined {
  try {
    const records = msgpack.unpack(asBuffer(bytes));
    return Array.isArray(records) ? records : undefined;
  } catch {
    return undefined;
  }
}

/** Yields a log's blocks for someone who only watches. `skipped` says that messages before them are gone. */
export async function* followLog(
  bus: Bus,
  partition: number,
  range: Range & { readonly from: number },
): AsyncGenerator<{ blocks: Block[]; skipped: boolean }> {
  const stream = streamName(bus, `log_${partition}`);
  const frames = new FrameReader(bus, partition, range.from);
  for await (const chunk of readStream(bus, stream, range)) {
    const skipped = chunk.at(-1)?.seq !== frames.lastSeq + chunk.length;
    yield { blocks: chunk.flatMap((message) => frames.read(message) ?? []), skipped };
  }
}
