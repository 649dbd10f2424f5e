// Which keys the stored data needs. It reads the ids that ciphertexts carry, and so needs no key itself.

import { readFlows } from "../choreography/streams/flows.js";
import { readEventStream, walkEventStream } from "../choreography/streams/streams.js";
import type { Outline } from "../core/definition.js";
import { messageOf } from "../core/errors.js";
import type { KeysAnswer } from "../participants/survey.js";
import { unpackTagged } from "../persistence/archive/amendments.js";
import { partIn } from "../persistence/archive/pages.js";
import { streamName } from "../persistence/namespace.js";
import { unseal } from "../persistence/stored-message.js";
import type { Bus } from "../transport/bus.js";
import type { Stored } from "../transport/jetstream/api.js";
import { readMessage } from "../transport/jetstream/checked-reads.js";
import { readStream } from "../transport/jetstream/read-stream.js";
import { findStream } from "../transport/jetstream/streams.js";
import { countKey, type KeyCounts, keyIdOf } from "../transport/keys.js";
import { ask } from "../transport/wire.js";
import { findEngines, findParticipants } from "./processes.js";
import { countPartitions, readDefinitions, reread } from "./stored.js";

export interface KeyUse {
  /** Empty for what is stored in the clear. */
  readonly id: string;
  /** The running processes that write with it. */
  readonly writers: readonly string[];
  /** How many messages or rows need it, by place. */
  readonly stored: Readonly<Record<string, number>>;
  /** `unknown` if it was found nowhere, but some place could not be read. */
  readonly needed: "yes" | "no" | "unknown";
}

export interface KeyReport {
  readonly keys: readonly KeyUse[];
  /** The places that could not be read, each with the reason. */
  readonly unread: readonly string[];
}

interface Findings {
  readonly writers: [who: string, id: string][];
  readonly places: [place: string, counts: KeyCounts][];
  readonly unread: string[];
}

const countWithinMs = 600_000;

export async function readKeyUse(bus: Bus): Promise<KeyReport> {
  const found: Findings = { writers: [], places: [], unread: [] };
  // Before the streams: whoever writes with a key from now on is among these, or has yet to start.
  for (const { id, key = "" } of await findEngines(bus)) found.writers.push([`engine ${id}`, key]);
  const partitions = await countPartitions(bus).catch((error) => {
    if (error.code !== "notFound") throw error;
    return 0;
  });
  await askParticipants(bus, found, partitions > 0);
  for (const [place, read] of Object.entries(streamReaders(bus, partitions))) {
    found.places.push([place, await reread(() => countIn(read()))]);
  }
  const { writers, places, unread } = found;
  const ids = [...bus.keys.ids, ...writers.map(([, id]) => id), ...places.flatMap(([, counts]) => Object.keys(counts))];
  const keys = [...new Set(ids)].map((id): KeyUse => {
    const own = writers.flatMap(([who, used]) => (used === id ? who : []));
    const stored: KeyCounts = {};
    for (const [place, { [id]: count = 0 }] of places)
      if (count > 0) stored[place] = Math.max(stored[place] ?? 0, count);
    const used = own.length + Object.keys(stored).length > 0;
    return { id, writers: own, stored, needed: used ? "yes" : unread.length > 0 ? "unknown" : "no" };
  });
  return { keys, unread };
}

async function askParticipants(bus: Bus, { writers, places, unread }: Findings, hasCatalog: boolean): Promise<void> {
  const definitions = hasCatalog ? [...(await readDefinitions(bus)).values()] : [];
  const flows = await reread(() => readFlows(bus));
  const silent = new Set([
    ...definitions.flatMap(({ outline }) => participantsIn(outline)),
    ...flows.map(({ participant }) => participant),
  ]);
  const counted = new Set<string>();
  for (const { id: process, names, countsKeys } of await findParticipants(bus)) {
    for (const participant of names) {
      silent.delete(participant);
      try {
        if (!countsKeys) throw new Error("it is of an earlier release, or in another language");
        // Its replicas share one database.
        const question = { process, participant, count: !counted.has(participant) };
        const answer = await ask<KeysAnswer>(bus, bus.subjects.survey("keys"), question, countWithinMs);
        for (const id of answer.writes) writers.push([`participant ${participant} (${process})`, id]);
        if (answer.counts) places.push([`database of ${participant}`, answer.counts]);
        counted.add(participant);
      } catch (error) {
        unread.push(`the database of ${participant}: ${messageOf(error)}`);
      }
    }
  }
  for (const participant of silent) unread.push(`the database of ${participant}: no process of it answers`);
}

function participantsIn(outline: readonly Outline[]): string[] {
  return outline.flatMap(({ command, steps = [] }) => [...(command?.split(".", 1) ?? []), ...participantsIn(steps)]);
}

/** Each yields the beginning of every ciphertext, or of what would have been one. */
function streamReaders(bus: Bus, partitions: number): Record<string, () => AsyncIterable<Uint8Array>> {
  async function* bytesOf(messages: AsyncIterable<Stored>): AsyncGenerator<Uint8Array> {
    for await (const { data } of messages) yield data;
  }
  return {
    async *logs() {
      for (let partition = 0; partition < partitions; partition++) {
        const stream = streamName(bus, `log_${partition}`);
        for await (const { data } of messagesIn(bus, stream)) {
          const [, part, parts, bytes] = unseal(data, stream)?.fields ?? [];
          if (part === 0 && parts) yield bytes as Uint8Array;
        }
      }
    },
    async *archive() {
      const copiedPages = new Set<number>();
      for await (const message of messagesIn(bus, streamName(bus, "archive"))) {
        const [previousSeq, , bytes] = partIn(bus, message) ?? [];
        if (bytes && previousSeq === 0) yield bytes;
        const copy = bytes ? undefined : unpackTagged(bus, "copy", message.data);
        // A copy's parts are not numbered, but only its first can begin as a ciphertext does.
        if (copy && (!copiedPages.has(copy.page) || keyIdOf(copy.bytes))) yield copy.bytes;
        if (copy) copiedPages.add(copy.page);
      }
    },
    events: () => bytesOf(readEventStream(bus, "events")),
    "event retries": () => bytesOf(walkEventStream(bus, "eventretries", bus.subjects.eventRetry("*"))),
    "event letters": () => bytesOf(readEventStream(bus, "eventletters")),
    "event actions": () => bytesOf(readEventStream(bus, "eventactions")),
  };
}

async function* messagesIn(bus: Bus, stream: string): AsyncGenerator<Stored> {
  const info = await findStream(bus, stream);
  // Not the stream's last sequence, whose message may have been deleted.
  const last = info && (await readMessage(bus, stream, { last_by_subj: info.config.subjects[0] as string }));
  for await (const chunk of readStream(bus, stream, { to: last?.seq ?? 0 })) yield* chunk;
}

async function countIn(stored: AsyncIterable<Uint8Array>): Promise<KeyCounts> {
  const counts: KeyCounts = {};
  for await (const bytes of stored) countKey(counts, keyIdOf(bytes) ?? "");
  return counts;
}
