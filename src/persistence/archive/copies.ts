// The copies of one partition's rewritten pages, and the deletion of what they replace.

import type { Bus } from "../../transport/bus.js";
import { manage } from "../../transport/jetstream/api.js";
import { readMessage, walkStream } from "../../transport/jetstream/checked-reads.js";
import { streamName } from "../namespace.js";
import { type CopyPart, storeAmendment, unpackTagged } from "./amendments.js";

export interface ListedPart extends Omit<CopyPart, "bytes"> {
  readonly seq: number;
}

/** Among them are those that a crash left before any amendment named them. */
export async function listCopies(bus: Bus, partition: number, signal?: AbortSignal): Promise<ListedPart[]> {
  const listed: ListedPart[] = [];
  for await (const { seq, data } of walkStream(bus, streamName(bus, "archive"), bus.subjects.pageCopies(partition))) {
    signal?.throwIfAborted();
    const part = unpackTagged(bus, "copy", data);
    if (part) listed.push({ seq, page: part.page, storedAt: part.storedAt });
  }
  return listed;
}

/** Deletes a message, if it is there. One that has no amendment yet gets one that says that nothing is missing. */
export async function deleteArchived(bus: Bus, seq: number): Promise<void> {
  const stream = streamName(bus, "archive");
  const found = await readMessage(bus, stream, { seq });
  if (!found) return;
  await storeAmendment(bus, seq, { storedAt: found.at, copy: [], replaced: [seq], overlays: [] }, 0);
  try {
    await manage(bus, ({ streams }) => streams.deleteMessage(stream, seq, false));
  } catch (error) {
    if (await readMessage(bus, stream, { seq })) throw error;
  }
}
