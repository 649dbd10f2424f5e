import { SkaldError } from "../../core/errors.js";
import type { Bus } from "../../transport/bus.js";
import { api, streamInfo } from "../../transport/jetstream/api.js";
import { handledUpTo } from "../../transport/jetstream/consumer.js";
import { type ConsumerInfo, type StreamInfo, trimStream } from "../../transport/jetstream/streams.js";
import { readFlows } from "./flows.js";
import { eventStream, firstAfter, streamIdOf } from "./streams.js";

export interface Needs {
  /** For each durable consumer, the first sequence that it has yet to handle, or its subscriber to verify. */
  readonly needs: readonly { readonly name: string; readonly seq: number }[];
  /** When any subscriber last found a loss. */
  readonly lostAt: number;
}

export async function readNeeds(bus: Bus, info: StreamInfo): Promise<Needs> {
  const [flows, durables] = await Promise.all([readFlows(bus), durablesOf(bus, info.config.name)]);
  const verified = new Map<string, number>();
  let lostAt = 0;
  for (const { participant, progress = [] } of flows) {
    for (const each of progress) {
      verified.set(`${participant}=${each.topic}`, each.streamId === streamIdOf(info) ? each.seq : 0);
      lostAt = Math.max(lostAt, each.lostAt);
    }
  }
  const needs = durables.map((durable) => ({
    name: durable.name,
    seq: Math.min(handledUpTo(durable, info.state.last_seq), verified.get(durable.name) ?? Infinity) + 1,
  }));
  return { needs, lostAt };
}

/**
 * Drops the events from before a time, and the older half of a stream that is more than half full, but never one that a
 * subscription still needs. Returns the consumers that stand in the way.
 */
export async function trimEvents(bus: Bus, before: number): Promise<string[]> {
  const stream = eventStream(bus, "events");
  const info = await streamInfo(bus, stream);
  const { state, config } = info;
  if (state.messages === 0) return [];
  const crowded = config.max_bytes > 0 && state.bytes > config.max_bytes / 2;
  const half = state.first_seq + (crowded ? Math.ceil(state.messages / 2) : 0);
  const wanted = Math.max(half, await firstAfter(bus, info, before));
  if (wanted === state.first_seq) return [];
  const { needs } = await readNeeds(bus, info);
  const seq = Math.min(wanted, ...needs.map((need) => need.seq));
  if (seq > state.first_seq) await trimStream(bus, stream, seq);
  return needs.filter((need) => need.seq < wanted).map(({ name }) => name);
}

/** The client's own list passes over the consumers that did not answer. */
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
