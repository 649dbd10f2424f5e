import { setTimeout as sleep } from "node:timers/promises";
import type { Store } from "../participants/stores/store.js";
import type { Bus } from "../transport/bus.js";
import { streamInfo } from "../transport/jetstream/api.js";
import { consumerInfo, type Durable, handledUpTo } from "../transport/jetstream/consumer.js";
import type { Dispatcher } from "./dispatcher.js";
import type { EventRegistry } from "./registry.js";
import { readLetterActions } from "./streams/letter-actions.js";
import { fetchTimed } from "./streams/streams.js";
import { digest, type Subscription } from "./subscription.js";

const pageSize = 500;
const pauseMs = 20;

export interface Subscribed {
  readonly bus: Bus;
  readonly store: Store;
  readonly subscription: Subscription;
  readonly durable: Durable;
}

/**
 * Deletes the rows of handled events that are `keepMs` older than anything the subscriber has yet to take. A copy can
 * still come, from an outbox that was away for that long, so the horizon is raised first: behind it nothing runs on a guess.
 */
export async function pruneEventRows(
  { bus, store, subscription: { command }, durable }: Subscribed,
  keepMs: number,
  signal?: AbortSignal,
): Promise<void> {
  const { namespace } = bus.subjects;
  const now = Date.now();
  const { state } = await streamInfo(bus, durable.stream);
  const seq = Math.max(handledUpTo(await consumerInfo(bus, durable), state.last_seq) + 1, state.first_seq);
  const reachedAt = seq > state.last_seq ? now : (await fetchTimed(bus, durable.stream, { seq }))?.at;
  if (reachedAt === undefined) return;
  const horizon = await store.events.raiseHorizon(command, namespace, reachedAt - keepMs);
  while ((await store.rows.deleteEnded(command, namespace, horizon, pageSize)) === pageSize) {
    await sleep(pauseMs, undefined, { signal });
  }
}

/**
 * Lets the rows be pruned that outside handlers left in doubt, once their letters are discarded. Reads the record of
 * actions from a sequence on, and returns the one to go on from. Reading one twice does no harm.
 */
export async function releaseDiscarded(
  bus: Bus,
  registry: EventRegistry,
  from: number,
  signal: AbortSignal,
): Promise<number> {
  let next = from;
  for await (const {
    seq,
    action: { action, letter, event },
  } of readLetterActions(bus, registry.name, from)) {
    signal.throwIfAborted();
    if (action === "discard" && event)
      await registry.subscriptions.get(letter.topic)?.release(event, bus.subjects.namespace);
    next = seq + 1;
  }
  return next;
}

/**
 * Raises a dead letter if the archive has dropped pages that a subscriber to ended sagas had not reached. The broker
 * moves a consumer past them without a word, so the position is noted in the subscriber's own database.
 * Returns the archive's retention.
 */
export async function checkPosition(
  { bus, store, subscription: { command, source }, durable }: Subscribed,
  dispatcher: Dispatcher,
): Promise<number> {
  const mark = { command, namespace: bus.subjects.namespace, name: "position" } as const;
  await store.events.open();
  const { ack_floor, delivered, num_ack_pending } = await consumerInfo(bus, durable);
  const { state, config } = await streamInfo(bus, durable.stream);
  const noted = await store.transaction((tx) => store.events.readMark(tx, mark));
  const dropped = Math.max(0, state.first_seq - 1);
  if (noted !== undefined && noted < dropped) {
    const message =
      `it was away for longer than the retention: pages ${noted + 1} to ${dropped} of the archive have expired, ` +
      "and it may have missed the sagas in them";
    const letterId = digest(command, String(noted)).slice(0, 16);
    await dispatcher.raise({ letterId, topic: source.topic, cause: "missed", message, attempts: 0 });
  }
  // On nats-server 2.10, the floor of a consumer that begins "now" is 0 until its first acknowledgement.
  const passed = num_ack_pending === 0 ? delivered.stream_seq : Math.min(noted ?? 0, delivered.stream_seq);
  const position = Math.max(ack_floor.stream_seq, passed, dropped);
  if (position !== noted) await store.transaction((tx) => store.events.setMark(tx, mark, position));
  return config.max_age / 1e6 || Infinity;
}
