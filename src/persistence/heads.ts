// Where each log was last known to end, kept in a stream of its own. A log that has lost its tail looks whole by itself.

import type { ArchiveHead } from "../core/page-links.js";
import type { LogPosition } from "../core/protocol.js";
import type { Bus } from "../transport/bus.js";
import { encode } from "../transport/codec.js";
import { store } from "../transport/jetstream/api.js";
import { streamName } from "./namespace.js";
import { readLatest } from "./stored-message.js";

const headFormat = 1;

export interface Head {
  /** The log must contain each of these. */
  readonly positions: readonly LogPosition[];
  /** For those who read the index without replaying the log. */
  readonly archive?: ArchiveHead;
}

/** `latest` is the owner's own head. `lost` keeps what a witness said, since that witness may be away next time. */
export type HeadKind = "latest" | "lost";

export async function storeHead(bus: Bus, partition: number, kind: HeadKind, head: Head): Promise<void> {
  await store(bus, bus.subjects.head(partition, kind), encode({ format: headFormat, ...head }, "json"));
}

export async function readHead(bus: Bus, partition: number, kind: HeadKind): Promise<Head> {
  const head = await readLatest(bus, streamName(bus, "heads"), bus.subjects.head(partition, kind), headFormat, {
    rewrites: true,
  });
  return (head as Head | undefined) ?? { positions: [] };
}

/** The owner's own comes first. */
export async function readHeadPositions(bus: Bus, partition: number): Promise<LogPosition[]> {
  const heads = await Promise.all([readHead(bus, partition, "latest"), readHead(bus, partition, "lost")]);
  return heads.flatMap(({ positions }) => positions);
}

/** Proves that this connection can write to JetStream, when a log cannot be written and the fault may be the log's own. */
export function probeWrite(bus: Bus, partition: number): Promise<unknown> {
  return store(bus, bus.subjects.head(partition, "probe"), new Uint8Array());
}
