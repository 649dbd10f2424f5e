// The catalog's mark of the stream of tickets. It says that the stream was made and how far it has come, so that a loss shows.
// Tickets are deleted in the ordinary way, and a stream that is cut short may keep its last sequence. So the mark names a
// sentinel: a message behind the tickets, which only a later sentinel replaces.

import type { Bus } from "../transport/bus.js";
import { encode } from "../transport/codec.js";
import { replaceOnSubject, store } from "../transport/jetstream/api.js";
import { DataLoss } from "./data-loss.js";
import { readFlowRecord } from "./flow.js";
import { type Namespace, requireStream, streamName } from "./namespace.js";
import { ensureRole } from "./provision.js";
import { fieldsOf, readRecord } from "./stored-message.js";

const markFormat = 1;

export interface Mark {
  /** The mark's own sequence in the catalog, or 0 if there is none. */
  readonly revision: number;
  /** The sentinel's sequence in the stream of tickets, or 0. */
  readonly seq: number;
}

/** The stream is made at its first use. */
export async function ensureFlowStream(bus: Bus, namespace: Namespace): Promise<{ wasLost: boolean }> {
  const wasMade = (await readMark(bus)).revision > 0;
  const wasLost = wasMade && (await isGone(bus));
  if (wasLost) bus.logger.warn({ stream: streamName(bus, "flow") }, "a stream is gone, and is made again");
  await ensureRole(bus, namespace, "flow");
  // Another engine may have written a mark by now.
  if (!wasMade) await replaceOnSubject(bus, bus.subjects.catalog("flow"), new Uint8Array(), 0);
  return { wasLost };
}

/** Writes a new sentinel, and moves the mark to it or finds it at a later one. `before` must have just been read. */
export async function markFlow(bus: Bus, before: Mark): Promise<void> {
  // The mark that was there before may name a higher sequence, if the stream has lost its end.
  let { revision } = before;
  const seq = await store(bus, bus.subjects.flowSentinel, new Uint8Array());
  const data = encode({ format: markFormat, seq }, "json");
  while (!(await replaceOnSubject(bus, bus.subjects.catalog("flow"), data, revision))) {
    const mark = await readMark(bus);
    if (mark.revision > revision && mark.seq > seq) return;
    revision = mark.revision;
  }
}

/** Whether the stream lacks the sentinel that the mark names. */
export async function showsLoss(bus: Bus, mark: Mark): Promise<boolean> {
  const sentinel = await readFlowRecord(bus, bus.subjects.flowSentinel);
  return (sentinel?.seq ?? 0) < mark.seq;
}

export async function readMark(bus: Bus): Promise<Mark> {
  const subject = bus.subjects.catalog("flow");
  const stored = await readRecord(bus, streamName(bus, "catalog"), subject);
  const fields = stored && fieldsOf(stored.data, markFormat, subject);
  return { revision: stored?.seq ?? 0, seq: Number(fields?.seq ?? 0) };
}

function isGone(bus: Bus): Promise<boolean> {
  return requireStream(bus, "flow").then(
    () => false,
    (error) => error instanceof DataLoss || Promise.reject(error),
  );
}
