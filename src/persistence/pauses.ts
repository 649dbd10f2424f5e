// The namespace's pauses, as one message in the catalog.

import { noPauses, type Pause, type Pauses } from "../core/pauses.js";
import type { Bus } from "../transport/bus.js";
import { decode, encode } from "../transport/codec.js";
import { replaceOnSubject, requireFormat } from "../transport/jetstream/api.js";
import { streamName } from "./namespace.js";
import { type RecordOptions, readRecord } from "./stored-message.js";

const pausesFormat = 1;

export interface PauseRecord {
  /** Counts up. Unlike a sequence, it tells the newer of two records even if the catalog was made again. */
  readonly changes: number;
  readonly pauses: Pauses;
}

export async function readPauses(bus: Bus, options?: RecordOptions): Promise<PauseRecord & { readonly seq: number }> {
  const stored = await readRecord(bus, streamName(bus, "catalog"), bus.subjects.catalog("pauses"), options);
  if (!stored) return { seq: 0, changes: 0, pauses: noPauses };
  const { format, changes, targets } = decode(stored.data);
  requireFormat(format, pausesFormat, "the catalog's record of pauses");
  return { seq: stored.seq, changes: changes as number, pauses: new Map(targets as [string, Pause[]][]) };
}

/** Returns false if another engine has written since the sequence `after`. */
export function writePauses(bus: Bus, { changes, pauses }: PauseRecord, after: number): Promise<boolean> {
  const data = encode({ format: pausesFormat, changes, targets: [...pauses] }, "json");
  return replaceOnSubject(bus, bus.subjects.catalog("pauses"), data, after);
}
