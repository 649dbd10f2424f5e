// The streams that participants make for events. None of them needs an engine.

import { randomUUID } from "node:crypto";
import { checkName } from "../../core/names.js";
import type { Bus } from "../../transport/bus.js";
import {
  JetStreamError,
  requireFormat,
  StorageFault,
  type Stored,
  type StoredMessage,
} from "../../transport/jetstream/api.js";
import { readMessage, walkStream } from "../../transport/jetstream/checked-reads.js";
import { readStream } from "../../transport/jetstream/read-stream.js";
import { ensureStream, findStream, type StreamInfo, type StreamPlan } from "../../transport/jetstream/streams.js";

export type EventStream = "events" | "eventretries" | "eventletters" | "eventactions" | "eventflows";

export interface EventStreamOptions {
  readonly replicas?: number;
  /** Default: 1 GiB, or less on a broker that has no room for that. */
  readonly maxEventBytes?: number;
}

const streamFormat = 1;
const maxWaiting = 100_000;
const maxActionsEach = 100_000;
/** Each is a quarter of the one before, so that the size that fits leaves room for the engine's streams. */
const defaultEventBytes = [2 ** 30, 2 ** 28, 2 ** 26, 2 ** 24, 2 ** 22, 2 ** 20];

export function eventStream(bus: Bus, role: EventStream): string {
  return `${bus.subjects.namespace}_${role}`;
}

export function actionSubject(bus: Bus, participant: string): string {
  return `${bus.subjects.event("action")}.${participant === "*" ? "*" : checkName(participant, "the participant's name")}`;
}

/**
 * Each refuses writes at its limit, and none drops a message by age. Only the record of actions drops a participant's
 * oldest instead, so that it never stands in an operator's way. Limits apply only to a stream that is new.
 */
export async function ensureEventStreams(bus: Bus, { replicas, maxEventBytes }: EventStreamOptions): Promise<void> {
  const { subjects } = bus;
  const ensure = async (role: EventStream, subject: string, settings: object): Promise<void> => {
    const metadata = { "skald.format": String(streamFormat), "skald.id": randomUUID() };
    const name = eventStream(bus, role);
    const plan: StreamPlan = { name, subjects: [subject], num_replicas: replicas, metadata, ...settings };
    const info = await ensureStream(bus, plan).catch(async (error) => {
      // Another process has made it at the same moment, with an id of its own.
      if (!(error instanceof JetStreamError && (await findStream(bus, name)))) throw error;
      return ensureStream(bus, plan);
    });
    requireKnown(info);
  };
  const ensureEvents = async ([max_bytes, ...smaller]: readonly number[]): Promise<void> => {
    try {
      await ensure("events", subjects.event("*"), { max_bytes, deny_delete: true });
    } catch (error) {
      if (!(error instanceof JetStreamError && error.storageFull)) throw error;
      if (smaller.length > 0) return ensureEvents(smaller);
      throw new StorageFault(
        `stream ${eventStream(bus, "events")} cannot reserve ${max_bytes} bytes (${error.message}): ` +
          "raise the broker's max_file_store, or set a lower maxEventBytes (--max-event-bytes)",
      );
    }
  };
  const kept = { deny_purge: true, deny_delete: true };
  await Promise.all([
    ensure("eventretries", subjects.eventRetry("*"), { ...kept, max_msgs: maxWaiting, retention: "workqueue" }),
    ensure("eventletters", subjects.eventLetter("*", "*"), {
      deny_purge: true,
      max_msgs: maxWaiting,
      max_msgs_per_subject: 1,
    }),
    ensure("eventactions", actionSubject(bus, "*"), { ...kept, max_msgs_per_subject: maxActionsEach }),
    ensure("eventflows", subjects.eventFlow("*"), { ...kept, max_msgs_per_subject: 1 }),
  ]);
  await ensureEvents(maxEventBytes === undefined ? defaultEventBytes : [maxEventBytes]);
}

/** Tells a stream from an earlier one of its name. Empty for one that has no id. */
export function streamIdOf({ config }: StreamInfo): string {
  return config.metadata?.["skald.id"] ?? "";
}

function requireKnown({ config }: StreamInfo): void {
  requireFormat(Number(config.metadata?.["skald.format"]), streamFormat, `stream ${config.name}`);
}

/** Yields what a stream holds now, oldest first. A stream that nobody has made holds nothing. */
export async function* readEventStream(bus: Bus, role: EventStream): AsyncGenerator<StoredMessage> {
  const stream = eventStream(bus, role);
  const info = await findStream(bus, stream);
  if (!info) return;
  requireKnown(info);
  // Not the stream's last sequence, whose message may have been deleted.
  const last = await readMessage(bus, stream, { last_by_subj: info.config.subjects[0] as string });
  for await (const chunk of readStream(bus, stream, { to: last?.seq ?? 0 })) yield* chunk;
}

/** The same for some subjects, asked of the leader one by one. This needs no consumer, and a work queue takes none beside its own. */
export async function* walkEventStream(bus: Bus, role: EventStream, subject: string, from = 1): AsyncGenerator<Stored> {
  const stream = eventStream(bus, role);
  const info = await findStream(bus, stream);
  if (!info) return;
  requireKnown(info);
  yield* walkStream(bus, stream, subject, from);
}

/** The first sequence of a stream that was stored after a time, or the one that comes next. */
export async function firstAfter(bus: Bus, { config, state }: StreamInfo, time: number): Promise<number> {
  let [low, high] = [Math.max(1, state.first_seq), state.last_seq + 1];
  while (time > 0 && low < high) {
    const middle = Math.floor((low + high) / 2);
    const found = await readMessage(bus, config.name, { seq: middle, next_by_subj: ">" });
    if (found && found.at <= time) low = middle + 1;
    else high = middle;
  }
  return low;
}
