import pLimit from "p-limit";
import type { Bus } from "../../transport/bus.js";
import { streamInfo } from "../../transport/jetstream/api.js";
import { readMessage } from "../../transport/jetstream/checked-reads.js";
import type { EventRegistry } from "../registry.js";
import type { SentCopy } from "../stores/witness.js";
import { decryptEvent } from "../streams/stored-events.js";
import { eventStream } from "../streams/streams.js";
import { readNeeds } from "../streams/trim.js";
import { droppedBy } from "./position.js";

const pageSize = 200;
const fewAtOnce = 16;

/**
 * A publisher keeps a copy of each event until every subscriber has verified its place in the stream. This drops the
 * copies that are past that, and sends again those whose event is gone. Returns whether there is more to do at once.
 */
export async function settleCopies(bus: Bus, { name: source, store }: EventRegistry): Promise<boolean> {
  const { witness } = store.events;
  const scope = { source, namespace: bus.subjects.namespace };
  if ((await witness.copiesOutside(scope, 0, 0, 1)).length === 0) return false;
  const stream = eventStream(bus, "events");
  const info = await streamInfo(bus, stream);
  const { needs, lostAt } = await readNeeds(bus, info);
  const verified = Math.min(info.state.last_seq, ...needs.map(({ seq }) => seq - 1));
  const due = await witness.copiesOutside(scope, Math.max(verified, droppedBy(info)), info.state.last_seq, pageSize);
  const fateOf = async ({ id, name, seq, sentAt }: SentCopy): Promise<"settled" | "waiting" | "lost"> => {
    const found = await readMessage(bus, stream, { seq });
    if (found && decryptEvent(bus, name, found.data).includes(id)) return seq <= verified ? "settled" : "waiting";
    const trimmed = seq <= verified && sentAt > lostAt && seq <= droppedBy(await streamInfo(bus, stream));
    return trimmed ? "settled" : "lost";
  };
  const fates = await pLimit(fewAtOnce).map(due, fateOf);
  const finished = due.filter((_, n) => fates[n] !== "waiting");
  const again = due
    .filter((_, n) => fates[n] === "lost")
    .map(({ id, name, body }) => ({ ...scope, id, kind: "event" as const, name, body, createdAt: Date.now() }));
  if (finished.length > 0) await witness.dropCopies(finished, again);
  if (again.length > 0) {
    bus.logger.error({ participant: source, count: again.length }, `${stream} has lost events; they are sent again`);
  }
  return due.length === pageSize && finished.length > 0;
}
