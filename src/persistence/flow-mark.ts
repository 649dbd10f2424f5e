// The catalog's mark of the stream of tickets. It says that the stream was made and how far it has come, so that a loss shows.

import type { Bus } from "../transport/bus.js";
import { encode } from "../transport/codec.js";
import { replaceOnSubject, store, streamInfo } from "../transport/jetstream/api.js";
import { readMessage } from "../transport/jetstream/checked-reads.js";
import { DataLoss } from "./data-loss.js";
import { type Namespace, requireStream, streamName } from "./namespace.js";
import { ensureRole } from "./provision.js";
import { fieldsOf } from "./stored-message.js";

const markFormat = 1;

interface Mark {
  /** The mark's own sequence in the catalog, or 0 if there is none. */
  readonly revision: number;
  readonly seq: number;
}

/** The stream is made at its first use. */
export async function ensureFlowStream(bus: Bus, namespace: Namespace): Promise<{ wasLost: boolean }> {
  const wasMade = (await readMark(bus)).revision > 0;
  const wasLost = wasMade && (await isGone(bus));
  if (wasLost) bus.logger.warn({ stream: streamName(bus, "flow") }, "a stream is gone, and is made again");
  await ensureRole(bus, namespace, "flow");
  if (!wasMade) await store(bus, bus.subjects.catalog("flow"), new Uint8Array());
  return { wasLost };
}

/** Moves the mark to the stream's end. That is a move back only after a loss. */
export async function markFlow(bus: Bus): Promise<void> {
  for (;;) {
    const mark = await readMark(bus);
    const { last_seq: seq } = (await streamInfo(bus, streamName(bus, "flow"))).state;
    if (seq === mark.seq) return;
    const data = encode({ format: markFormat, seq }, "json");
    if (await replaceOnSubject(bus, bus.subjects.catalog("flow"), data, mark.revision)) return;
  }
}

/** Whether the stream ends before its mark, or the server has cut it at a damage. */
export async function showsLoss(bus: Bus): Promise<boolean> {
  const { seq } = await readMark(bus);
  const { state } = await streamInfo(bus, streamName(bus, "flow"));
  return state.last_seq < seq || !!state.lost;
}

async function readMark(bus: Bus): Promise<Mark> {
  const subject = bus.subjects.catalog("flow");
  const stored = await readMessage(bus, streamName(bus, "catalog"), { last_by_subj: subject });
  const fields = stored && fieldsOf(stored.data, markFormat, subject);
  return { revision: stored?.seq ?? 0, seq: Number(fields?.seq ?? 0) };
}

function isGone(bus: Bus): Promise<boolean> {
  return requireStream(bus, "flow").then(
    () => false,
    (error) => error instanceof DataLoss || Promise.reject(error),
  );
}
