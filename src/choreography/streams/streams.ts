// The streams that participants make for events. None of them needs an engine.

import { SkaldError } from "../../core/errors.js";
import { checkName } from "../../core/names.js";
import type { Bus } from "../../transport/bus.js";
import { decode, encode } from "../../transport/codec.js";
import { api, Code, hasCode, requireFormat, type Stored, store, streamInfo } from "../../transport/jetstream/api.js";
import { handledUpTo } from "../../transport/jetstream/consumer.js";
import { type Range, readStream } from "../../transport/jetstream/read-stream.js";
import {
  type ConsumerInfo,
  checkServer,
  ensureStream,
  type StreamInfo,
  type StreamPlan,
} from "../../transport/jetstream/streams.js";
import type { Flow } from "../flow.js";

export type EventStream = "events" | "eventretries" | "eventletters" | "eventactions" | "eventflows";

export interface EventStreamOptions {
  readonly replicas?: number;
  readonly maxEventBytes: number;
}

const streamFormat = 1;
const flowFormat = 1;
const maxWaiting = 100_000;
const maxActionsEach = 100_000;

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
export async function ensureEventStream(bus: Bus, role: EventStream, options: EventStreamOptions): Promise<void> {
  checkServer(bus);
  const { subjects } = bus;
  const plans: Record<EventStream, object> = {
    events: { subjects: [subjects.event("*")], max_bytes: options.maxEventBytes, deny_delete: true },
    eventretries: { subjects: [subjects.eventRetry("*")], max_msgs: maxWaiting, retention: "workqueue" },
    eventletters: { subjects: [subjects.eventLetter("*", "*")], max_msgs: maxWaiting, max_msgs_per_subject: 1 },
    eventactions: { subjects: [actionSubject(bus, "*")], max_msgs_per_subject: maxActionsEach, deny_delete: true },
    eventflows: { subjects: [subjects.eventFlow("*")], max_msgs_per_subject: 1 },
  };
  const name = eventStream(bus, role);
  const metadata = { "skald.format": String(streamFormat) };
  const plan: StreamPlan = { name, num_replicas: options.replicas, metadata, ...plans[role] };
  requireKnown(await ensureStream(bus, plan));
}

function requireKnown({ config }: StreamInfo): void {
  requireFormat(Number(config.metadata?.["skald.format"]), streamFormat, `stream ${config.name}`);
}

/** Yields what a stream holds now, oldest first. A stream that nobody has made holds nothing. */
export async function* readEventStream(
  bus: Bus,
  role: EventStream,
  { from, subject }: Pick<Range, "from" | "subject"> = {},
): AsyncGenerator<Stored> {
  const stream = eventStream(bus, role);
  const info = await streamInfo(bus, stream).catch((error) => {
    if (!hasCode(error, Code.noStream)) throw error;
  });
  if (!info) return;
  requireKnown(info);
  // Not the stream's last sequence, whose message may have been deleted.
  const last = await fetchTimed(bus, stream, { last_by_subj: subject ?? (info.config.subjects[0] as string) });
  for await (const chunk of readStream(bus, stream, { from, subject, to: last?.seq ?? 0 })) yield* chunk;
}

/** A message's sequence, and when the broker stored it. */
export async function fetchTimed(
  bus: Bus,
  stream: string,
  which: { seq: number } | { last_by_subj: string },
): Promise<{ seq: number; at: number } | undefined> {
  try {
    const { message } = await api<{ message: { seq: number; time: string } }>(bus, `STREAM.MSG.GET.${stream}`, which);
    return { seq: message.seq, at: Date.parse(message.time) };
  } catch (error) {
    if (hasCode(error, Code.noMessage)) return undefined;
    throw error;
  }
}

export async function storeFlow(bus: Bus, flow: Flow): Promise<void> {
  await store(bus, bus.subjects.eventFlow(flow.participant), encode({ format: flowFormat, ...flow }, "json"));
}

/** What each participant declared when it last started. */
export async function readFlows(bus: Bus): Promise<Flow[]> {
  const flows: Flow[] = [];
  for await (const { seq, data } of readEventStream(bus, "eventflows")) {
    const { format, ...flow } = decode(data);
    requireFormat(format, flowFormat, `event flow ${seq}`);
    flows.push(flow as unknown as Flow);
  }
  return flows.sort((a, b) => a.participant.localeCompare(b.participant));
}

/**
 * Drops the events from before a time, and the older half of a stream that is more than half full, but never one that a
 * durable consumer has yet to handle. Returns the consumers that stand in the way.
 */
export async function trimEvents(bus: Bus, before: number): Promise<string[]> {
  const stream = eventStream(bus, "events");
  const { state, config } = await streamInfo(bus, stream);
  if (state.messages === 0) return [];
  const crowded = config.max_bytes > 0 && state.bytes > config.max_bytes / 2;
  let [low, high] = [state.first_seq + (crowded ? Math.ceil(state.messages / 2) : 0), state.last_seq + 1];
  while (low < high) {
    const middle = Math.floor((low + high) / 2);
    const found = await fetchTimed(bus, stream, { seq: middle });
    if (found && found.at < before) low = middle + 1;
    else high = middle;
  }
  if (low === state.first_seq) return [];
  const needs = (await durablesOf(bus, stream)).map((info) => ({
    name: info.name,
    seq: handledUpTo(info, state.last_seq) + 1,
  }));
  const seq = Math.min(low, ...needs.map((need) => need.seq));
  // A purge below sequence 1 would take everything.
  if (seq > Math.max(state.first_seq, 1)) await api(bus, `STREAM.PURGE.${stream}`, { seq });
  return needs.filter((need) => need.seq < low).map(({ name }) => name);
}

async function durablesOf(bus: Bus, stream: string): Promise<ConsumerInfo[]> {
  const found: ConsumerInfo[] = [];
  for (;;) {
    type Page = { total: number; consumers: ConsumerInfo[] | null; missing?: string[] };
    const { total, consumers, missing } = await api<Page>(bus, `CONSUMER.LIST.${stream}`, { offset: found.length });
    found.push(...(consumers ?? []));
    if (!missing?.length && found.length >= total) return found.filter(({ config }) => config.durable_name);
    if (missing?.length || !consumers?.length) {
      throw new SkaldError("unavailable", `some consumers of ${stream} did not answer`);
    }
  }
}
