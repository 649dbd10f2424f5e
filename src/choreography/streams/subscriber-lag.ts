// A subscriber that is away raises no dead letter. Only its durable consumer shows that work is piling up.

import { streamName } from "../../persistence/namespace.js";
import type { Bus } from "../../transport/bus.js";
import { api, Code, hasCode, streamInfo } from "../../transport/jetstream/api.js";
import { readMessage } from "../../transport/jetstream/checked-reads.js";
import { consumerInfo, handledUpTo } from "../../transport/jetstream/consumer.js";
import { anySaga } from "../event-type.js";
import { eventStream } from "./streams.js";

export interface Lag {
  readonly participant: string;
  /** What it subscribes to, in words. */
  readonly name: string;
  /** Since when the oldest message that it has yet to handle has waited for it. */
  readonly since: number;
}

const anySagaToken = "_any";
const stuckPrefix = "_stuck_";

/** What follows the `=` in the name of a consumer of the archive. No saga's name begins with an underscore. */
export function consumerToken(saga: string, ofStuck: boolean): string {
  return (ofStuck ? stuckPrefix : "") + (saga === anySaga ? anySagaToken : saga);
}

function newsNamed(token: string): string {
  const name = token.startsWith(stuckPrefix) ? token.slice(stuckPrefix.length) : token;
  const saga = name === anySagaToken ? "every saga" : name;
  return token.startsWith(stuckPrefix) ? `${saga} getting stuck` : `the ends of ${saga}`;
}

export async function readLags(bus: Bus): Promise<Lag[]> {
  const lags = await Promise.all([
    lagsOn(bus, eventStream(bus, "events"), false),
    lagsOn(bus, streamName(bus, "archive"), true),
  ]);
  return lags.flat();
}

/** Whether every subscriber to ends has dealt with the archive up to this sequence. */
export async function allHaveHeard(bus: Bus, seq: number): Promise<boolean> {
  const stream = streamName(bus, "archive");
  const names = (await consumersOf(bus, stream)).filter(
    (name) => name.includes("=") && !name.includes(`=${stuckPrefix}`),
  );
  const consumers = await Promise.all(names.map((name) => consumerInfo(bus, { stream, name })));
  return consumers.every((consumer) => handledUpTo(consumer, seq) >= seq);
}

/** The names of the consumers of the events. */
export function readSubscriptions(bus: Bus): Promise<string[]> {
  return consumersOf(bus, eventStream(bus, "events"));
}

/** How many events wait for another attempt, and since when the first of them has. */
export async function readRetryBacklog(bus: Bus): Promise<{ count: number; since: number } | undefined> {
  try {
    const { messages, first_ts } = (await streamInfo(bus, eventStream(bus, "eventretries"))).state;
    return messages > 0 ? { count: messages, since: Date.parse(first_ts) } : undefined;
  } catch (error) {
    if (hasCode(error, Code.noStream)) return undefined;
    throw error;
  }
}

async function lagsOn(bus: Bus, stream: string, ofEnded: boolean): Promise<Lag[]> {
  const lagOf = async (consumer: string): Promise<Lag[]> => {
    const [participant = "", name] = consumer.split("=");
    if (name === undefined) return [];
    const info = await consumerInfo(bus, { stream, name: consumer });
    if (info.num_pending + info.num_ack_pending === 0) return [];
    const { stream_seq } = info.num_ack_pending > 0 ? info.ack_floor : info.delivered;
    const next = { seq: stream_seq + 1, next_by_subj: info.config.filter_subject };
    const oldest = await readMessage(bus, stream, next);
    // What is older than a new subscription has not been waiting for it.
    return oldest
      ? [{ participant, name: ofEnded ? newsNamed(name) : name, since: Math.max(oldest.at, Date.parse(info.created)) }]
      : [];
  };
  return (await Promise.all((await consumersOf(bus, stream)).map(lagOf))).flat();
}

/** Names only: a full list waits for every consumer, also for a reader's that was on a server that is down. */
async function consumersOf(bus: Bus, stream: string): Promise<string[]> {
  const names: string[] = [];
  try {
    for (;;) {
      type Page = { total: number; consumers: string[] | null };
      const { total, consumers } = await api<Page>(bus, `CONSUMER.NAMES.${stream}`, { offset: names.length });
      names.push(...(consumers ?? []));
      if (!consumers?.length || names.length >= total) return names;
    }
  } catch (error) {
    if (hasCode(error, Code.noStream)) return [];
    throw error;
  }
}
