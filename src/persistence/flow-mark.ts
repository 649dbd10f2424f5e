// The catalog's mark of the stream of tickets. It says that the stream was made and how far it has come, so that a loss shows.

import { SkaldError } from "../core/errors.js";
import type { Bus } from "../transport/bus.js";
import { encode } from "../transport/codec.js";
import { replaceOnSubject, store, streamInfo } from "../transport/jetstream/api.js";
import { readMessage } from "../transport/jetstream/checked-reads.js";
import type { StreamInfo } from "../transport/jetstream/streams.js";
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

/** Moves the mark to the stream's end, and says whether it did. A move back wipes out the sign of a loss, so that must be known. */
export async function markFlow(bus: Bus, lossIsKnown: boolean): Promise<boolean> {
  for (;;) {
    const mark = await readMark(bus);
    const { last_seq: seq } = await leadersState(bus);
    if (seq === mark.seq) return true;
    if (seq < mark.seq && !lossIsKnown) return false;
    const data = encode({ format: markFormat, seq }, "json");
    if (await replaceOnSubject(bus, bus.subjects.catalog("flow"), data, mark.revision)) return true;
  }
}

/** Whether the stream ends before its mark, or the server has cut it at a damage. */
export async function showsLoss(bus: Bus): Promise<boolean> {
  const { seq } = await readMark(bus);
  const state = await leadersState(bus);
  return state.last_seq < seq || !!state.lost;
}

/** Where no server leads, any may describe the stream, and one that is only behind would seem to have lost its end. */
async function leadersState(bus: Bus): Promise<StreamInfo["state"]> {
  const { config, cluster, state } = await streamInfo(bus, streamName(bus, "flow"));
  if (config.num_replicas > 1 && !cluster?.leader) throw new SkaldError("unavailable", `${config.name} has no leader`);
  return state;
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
