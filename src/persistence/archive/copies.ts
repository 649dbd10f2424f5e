// The copies of one partition's rewritten pages, and the deletion of what they replace.
import type { Bus } from "../../transport/bus.js";
import { fetchMessage, manage } from "../../transport/jetstream/api.js";
import { readStream } from "../../transport/jetstream/read-stream.js";
import { streamName } from "../namespace.js";
import { type CopyPart, storeAmendment, unpackTagged } from "./amendments.js";

export interface ListedPart extends Omit<CopyPart, "bytes"> {
  readonly seq: number;
}

/** Among them are those that a crash left before any amendment named them. */
export async function listCopies(bus: Bus, partition: number, signal?: AbortSignal): Promise<ListedPart[]> {
  const stream = streamName(bus, "archive");
  const subject = bus.subjects.pageCopies(partition);
  const last = await fetchMessage(bus, stream, { last_by_subj: subject });
  const listed: ListedPart[] = [];
  for await (const chunk of readStream(bus, stream, { to: last?.seq ?? 0, subject, signal })) {
    for (const { seq, data } of chunk) {
      const part = unpackTagged(bus, "copy", data);
      if (part) listed.push({ seq, page: part.page, storedAt: part.storedAt });
    }
  }
  return listed;
}

/** Deletes a message, if it is there. One that has no amendment yet gets one that says that nothing is missing. */
export async function deleteArchived(bus: Bus, seq: number): Promise<void> {
  const stream = streamName(bus, "archive");
  const found = await fetchMessage(bus, stream, { seq });
  if (!found) return;
  await storeAmendment(bus, seq, { storedAt: found.at, copy: [], replaced: [seq], overlays: [] }, 0);
  try {
    await manage(bus, ({ streams }) => streams.deleteMessage(stream, seq, false));
  } catch (error) {
    if (await fetchMessage(bus, stream, { seq })) throw error;
  }
}
