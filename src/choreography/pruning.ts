import { setTimeout as sleep } from "node:timers/promises";
import { readMessage } from "../transport/jetstream/checked-reads.js";
import type { Feed, FeedParts } from "./feed.js";
import type { Notes } from "./witness/notes.js";
import type { StreamPosition } from "./witness/position.js";

const pageSize = 500;
const pauseMs = 20;
const pollMs = 200;

/**
 * Deletes the rows of handled events that are `keepMs` older than anything the subscriber has yet to take. A copy can
 * still come, from an outbox that was away for that long, so the horizon is raised first: behind it nothing runs on a guess.
 */
export async function pruneEventRows(
  { bus, registry: { store }, loops }: FeedParts,
  feed: Feed,
  positions: Notes<StreamPosition>,
  keepMs: number,
): Promise<void> {
  if (!feed.isOpen) return;
  const { namespace } = bus.subjects;
  const { command } = feed.subscription;
  const verified = async (): Promise<number> => (await positions.find(feed.topic))?.value.seq ?? 0;
  const now = Date.now();
  const next = await readMessage(bus, feed.durable.stream, { seq: (await verified()) + 1, next_by_subj: ">" });
  const horizon = await store.events.raiseHorizon(command, namespace, (next?.at ?? now) - keepMs);
  if (horizon === 0) return;
  // The verifier takes an event without a row for one that was skipped, so it must have passed all that were handled.
  const { last_seq } = (await feed.streamInfo()).state;
  while ((await verified()) < last_seq) if (!feed.isOpen || !(await loops.pause(pollMs, false))) return;
  while ((await store.rows.deleteEnded(command, namespace, horizon, pageSize)) === pageSize) {
    await sleep(pauseMs, undefined, { signal: loops.signal });
  }
}
