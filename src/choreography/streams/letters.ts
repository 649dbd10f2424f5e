// What a participant has failed to handle: first in its queue of retries, then as a dead letter.
// Both hold the event's own bytes, so that one which this release cannot read is still whole for the next.

import { SkaldError } from "../../core/errors.js";
import type { Bus } from "../../transport/bus.js";
import { decode, encode } from "../../transport/codec.js";
import { Code, hasCode, manage, requireFormat, type Stored, store } from "../../transport/jetstream/api.js";
import { countMessages, readMessage } from "../../transport/jetstream/checked-reads.js";
import { type Envelope, type EventLetter, isOnlyDiscarded, readEnvelope, type Topic } from "../event-type.js";
import { eventStream, readEventStream, walkEventStream } from "./streams.js";

const retryFormat = 1;
const letterFormat = 1;
const retryPlace = "an event's retry";
const letterPlace = "an event's dead letter";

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

/** Nothing if the event cannot be read. It is then its subscribers' dead letter, known by its bytes. */
export function envelopeIn(body: Uint8Array): Envelope | undefined {
  try {
    return readEnvelope(decode(body));
  } catch {
    return undefined;
  }
}

export async function queueRetry(bus: Bus, retry: Retry): Promise<void> {
  const data = bus.keys.encrypt(encode({ format: retryFormat, ...retry }), retryPlace);
  await store(bus, bus.subjects.eventRetry(retry.participant), data);
}

export function unpackRetry(bus: Bus, data: Uint8Array): Retry {
  const { format, ...retry } = decode(bus.keys.decrypt(data, retryPlace));
  requireFormat(format, retryFormat, retryPlace);
  return retry as unknown as Retry;
}

/** Yields what is waiting for another attempt. */
export async function* readRetries(bus: Bus): AsyncGenerator<Retry> {
  for await (const { data } of walkEventStream(bus, "eventretries", bus.subjects.eventRetry("*")))
    yield unpackRetry(bus, data);
}

export async function findRetry(bus: Bus, seq: number): Promise<Retry | undefined> {
  const found = await readMessage(bus, eventStream(bus, "eventretries"), { seq });
  return found && unpackRetry(bus, found.data);
}

/** A letter replaces an earlier one with its id. */
export async function storeEventLetter(bus: Bus, letter: EventLetter, body?: Uint8Array): Promise<void> {
  const subject = bus.subjects.eventLetter(letter.participant, letter.letterId);
  await store(bus, subject, bus.keys.encrypt(encode({ format: letterFormat, ...letter, body }), letterPlace));
}

/** Yields the open letters, oldest first. */
export async function* readEventLetters(bus: Bus): AsyncGenerator<StoredEventLetter> {
  for await (const stored of readEventStream(bus, "eventletters")) yield unpackLetter(bus, stored);
}

export async function* readOwnLetters(bus: Bus, participant: string): AsyncGenerator<StoredEventLetter> {
  const subject = bus.subjects.eventLetter(participant, "*");
  for await (const stored of walkEventStream(bus, "eventletters", subject)) yield unpackLetter(bus, stored);
}

export async function findEventLetter(
  bus: Bus,
  { participant, letterId }: EventLetter,
): Promise<StoredEventLetter | undefined> {
  const last_by_subj = bus.subjects.eventLetter(participant, letterId);
  const found = await readMessage(bus, eventStream(bus, "eventletters"), { last_by_subj });
  return found && unpackLetter(bus, found);
}

function unpackLetter(bus: Bus, { seq, data }: Stored): StoredEventLetter {
  const { format, body, ...letter } = decode(bus.keys.decrypt(data, letterPlace));
  requireFormat(format, letterFormat, `event dead letter ${seq}`);
  return { seq, letter: letter as unknown as EventLetter, body: body as Uint8Array | undefined };
}

export async function countEventLetters(bus: Bus): Promise<number> {
  try {
    return await countMessages(bus, eventStream(bus, "eventletters"));
  } catch (error) {
    if (hasCode(error, Code.noStream)) return 0;
    throw error;
  }
}

export function requireRetryable({ cause }: EventLetter): void {
  if (isOnlyDiscarded(cause))
    throw new SkaldError("tooLate", "what this letter reports is gone, so it can only be discarded");
}

export function retryOf({ participant, topic, cause }: EventLetter): Omit<Retry, "body"> {
  return { participant, topic, despite: cause === "hopLimit" || cause === "tooOld" ? cause : undefined, attempts: 0 };
}

/**
 * Hands the event back to its participant alone. The letter goes last, so a crash loses nothing. One without a body is
 * about a row of the outbox, which the participant has kept and puts back when it reads of the retry.
 */
export async function retryEventLetter(bus: Bus, stored: StoredEventLetter): Promise<void> {
  const { letter, body } = stored;
  requireRetryable(letter);
  if (body) await queueRetry(bus, { ...retryOf(letter), body });
  await discardEventLetter(bus, stored);
}

/** By sequence: if the event has failed again meanwhile, its new letter stays. */
export async function discardEventLetter(bus: Bus, { seq }: StoredEventLetter): Promise<void> {
  const stream = eventStream(bus, "eventletters");
  try {
    await manage(bus, ({ streams }) => streams.deleteMessage(stream, seq, false));
  } catch (error) {
    if (await readMessage(bus, stream, { seq })) throw error;
  }
}
