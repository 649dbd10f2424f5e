// What a participant has failed to handle: first in its queue of retries, then as a dead letter.
// Both hold the event's own bytes, so that one which this release cannot read is still whole for the next.
import { SkaldError } from "../../core/errors.js";
import type { Bus } from "../../transport/bus.js";
import { decode, encode } from "../../transport/codec.js";
import {
  api,
  Code,
  fetchMessage,
  hasCode,
  requireFormat,
  type Stored,
  store,
  streamInfo,
} from "../../transport/jetstream/api.js";
import type { EventLetter, Topic } from "../event-type.js";
import { eventStream, readEventStream } from "./streams.js";

const retryFormat = 1;
const letterFormat = 1;

export interface EventMessage {
  readonly topic: Topic;
  readonly body: Uint8Array;
  /** The doubt that a person has overruled by retrying its letter. */
  readonly despite?: "hopLimit" | "tooOld";
}

export interface Retry extends EventMessage {
  readonly participant: string;
  /** The attempts made before it was queued. */
  readonly attempts: number;
}

export interface StoredEventLetter {
  readonly seq: number;
  readonly letter: EventLetter;
  readonly body: Uint8Array | undefined;
}

export async function queueRetry(bus: Bus, retry: Retry): Promise<void> {
  await store(bus, bus.subjects.eventRetry(retry.participant), encode({ format: retryFormat, ...retry }));
}

export function unpackRetry(data: Uint8Array): Retry {
  const { format, ...retry } = decode(data);
  requireFormat(format, retryFormat, "an event's retry");
  return retry as unknown as Retry;
}

/** Yields what is waiting for another attempt. A work queue takes no reader beside its own, so this asks one by one. */
export async function* readRetries(bus: Bus): AsyncGenerator<Retry> {
  const stream = eventStream(bus, "eventretries");
  const next = (seq: number): Promise<Stored | undefined> =>
    fetchMessage(bus, stream, { seq, next_by_subj: bus.subjects.eventRetry("*") }).catch((error) => {
      if (!hasCode(error, Code.noStream)) throw error;
      return undefined;
    });
  for (let found = await next(1); found; found = await next(found.seq + 1)) yield unpackRetry(found.data);
}

/** A letter replaces an earlier one with its id. */
export async function storeEventLetter(bus: Bus, letter: EventLetter, body?: Uint8Array): Promise<void> {
  const subject = bus.subjects.eventLetter(letter.participant, letter.letterId);
  await store(bus, subject, encode({ format: letterFormat, ...letter, body }));
}

/** Yields the open letters, oldest first. */
export async function* readEventLetters(bus: Bus): AsyncGenerator<StoredEventLetter> {
  for await (const { seq, data } of readEventStream(bus, "eventletters")) {
    const { format, body, ...letter } = decode(data);
    requireFormat(format, letterFormat, `event dead letter ${seq}`);
    yield { seq, letter: letter as unknown as EventLetter, body: body as Uint8Array | undefined };
  }
}

export async function countEventLetters(bus: Bus): Promise<number> {
  try {
    return (await streamInfo(bus, eventStream(bus, "eventletters"))).state.messages;
  } catch (error) {
    if (hasCode(error, Code.noStream)) return 0;
    throw error;
  }
}

/** Refuses a letter that has nothing to retry. */
export function bodyOf({ body }: StoredEventLetter): Uint8Array {
  if (!body) throw new SkaldError("tooLate", "what this letter reports has expired, so it can only be discarded");
  return body;
}

/** Hands the event back to its participant alone. The letter goes last, so a crash loses nothing. */
export async function retryEventLetter(bus: Bus, stored: StoredEventLetter): Promise<void> {
  const { participant, topic, cause } = stored.letter;
  const despite = cause === "hopLimit" || cause === "tooOld" ? cause : undefined;
  await queueRetry(bus, { participant, topic, body: bodyOf(stored), despite, attempts: 0 });
  await discardEventLetter(bus, stored);
}

/** By sequence: if the event has failed again meanwhile, its new letter stays. */
export async function discardEventLetter(bus: Bus, { seq }: StoredEventLetter): Promise<void> {
  const stream = eventStream(bus, "eventletters");
  try {
    await api(bus, `STREAM.MSG.DELETE.${stream}`, { seq, no_erase: true });
  } catch (error) {
    if (await fetchMessage(bus, stream, { seq })) throw error;
  }
}
