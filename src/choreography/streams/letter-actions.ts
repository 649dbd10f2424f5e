// What operators have done to the dead letters of events, with who and why.
import { SkaldError } from "../../core/errors.js";
import type { Bus } from "../../transport/bus.js";
import { decode, encode } from "../../transport/codec.js";
import { requireFormat, store } from "../../transport/jetstream/api.js";
import { type EventInfo, type EventLetter, readEnvelope } from "../event-type.js";
import { bodyOf, discardEventLetter, retryEventLetter, type StoredEventLetter } from "./letters.js";
import { actionSubject, readEventStream } from "./streams.js";

const actionFormat = 1;
const maxTextLength = 1000;

export interface LetterRemedy {
  readonly action: "retry" | "discard";
  readonly by: string;
  readonly reason?: string;
}

export interface LetterAction extends LetterRemedy {
  readonly at: number;
  readonly letter: EventLetter;
  /** What it takes to find and date the event's row. Absent if the letter held no readable event. */
  readonly event?: Pick<EventInfo, "eventId" | "source" | "at">;
}

/** The record goes first, so a crash can leave one too many but never an action without one. */
export async function mendEventLetter(bus: Bus, stored: StoredEventLetter, remedy: LetterRemedy): Promise<void> {
  const { action, by, reason } = remedy;
  if (Math.max(by.length, reason?.length ?? 0) > maxTextLength) {
    throw new SkaldError("invalid", `who and why may each have at most ${maxTextLength} characters`);
  }
  if (action === "retry") bodyOf(stored);
  const letter = { ...stored.letter, message: stored.letter.message.slice(0, maxTextLength) };
  const record = { format: actionFormat, action, by, reason, at: Date.now(), letter, event: eventIn(stored) };
  await store(bus, actionSubject(bus, letter.participant), encode(record, "json"));
  await (action === "retry" ? retryEventLetter : discardEventLetter)(bus, stored);
}

function eventIn({ letter, body }: StoredEventLetter): LetterAction["event"] {
  if (!body || !letter.eventId) return undefined;
  try {
    const { eventId, source, at } = readEnvelope(decode(body));
    return { eventId, source, at };
  } catch {
    // An event of a later release must still be possible to discard.
    return undefined;
  }
}

/** Yields the actions from a sequence on, oldest first. */
export async function* readLetterActions(
  bus: Bus,
  participant?: string,
  from?: number,
): AsyncGenerator<{ seq: number; action: LetterAction }> {
  const subject = participant === undefined ? undefined : actionSubject(bus, participant);
  for await (const { seq, data } of readEventStream(bus, "eventactions", { subject, from })) {
    const { format, ...action } = decode(data);
    requireFormat(format, actionFormat, `action ${seq} on an event's dead letter`);
    yield { seq, action: action as unknown as LetterAction };
  }
}
