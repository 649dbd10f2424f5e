// What operators have done to the dead letters of events, with who and why.

import { isDeepStrictEqual } from "node:util";
import { SkaldError } from "../../core/errors.js";
import type { Bus } from "../../transport/bus.js";
import { decode, encode } from "../../transport/codec.js";
import { requireFormat, type Stored, store, streamInfo } from "../../transport/jetstream/api.js";
import { readMessage } from "../../transport/jetstream/checked-reads.js";
import type { EventInfo, EventLetter } from "../event-type.js";
import {
  discardEventLetter,
  envelopeIn,
  requireRetryable,
  retryEventLetter,
  type StoredEventLetter,
} from "./letters.js";
import { actionSubject, eventStream, readEventStream, walkEventStream } from "./streams.js";

const actionFormat = 1;
const place = "an action on an event's dead letter";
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

/**
 * The record goes first, so a crash can leave one too many but never an action without one.
 * Returns false, and does nothing, if the letter has been retried or discarded since it was read.
 */
export async function mendEventLetter(bus: Bus, stored: StoredEventLetter, remedy: LetterRemedy): Promise<boolean> {
  const { action, by, reason } = remedy;
  if (Math.max(by.length, reason?.length ?? 0) > maxTextLength) {
    throw new SkaldError("invalid", `who and why may each have at most ${maxTextLength} characters`);
  }
  if (action === "retry") requireRetryable(stored.letter);
  if (!(await readMessage(bus, eventStream(bus, "eventletters"), { seq: stored.seq }))) return false;
  const letter = { ...stored.letter, message: stored.letter.message.slice(0, maxTextLength) };
  await storeAction(bus, { action, by, reason, at: Date.now(), letter, event: eventIn(stored) });
  await (action === "retry" ? retryEventLetter : discardEventLetter)(bus, stored);
  return true;
}

function eventIn({ body }: StoredEventLetter): LetterAction["event"] {
  const envelope = body && envelopeIn(body);
  return envelope && { eventId: envelope.eventId, source: envelope.source, at: envelope.at };
}

function storeAction(bus: Bus, action: LetterAction): Promise<number> {
  const data = bus.keys.encrypt(encode({ format: actionFormat, ...action }, "json"), place);
  return store(bus, actionSubject(bus, action.letter.participant), data);
}

function unpackAction(bus: Bus, { seq, data }: Stored): LetterAction {
  const { format, ...action } = decode(bus.keys.decrypt(data, place));
  requireFormat(format, actionFormat, `action ${seq} on an event's dead letter`);
  return action as unknown as LetterAction;
}

/** Yields the actions, oldest first. */
export async function* readLetterActions(bus: Bus, participant?: string): AsyncGenerator<LetterAction> {
  // Between the messages of one subject, a consumer would not show its replica's holes.
  const actions =
    participant === undefined
      ? readEventStream(bus, "eventactions")
      : walkEventStream(bus, "eventactions", actionSubject(bus, participant));
  for await (const stored of actions) yield unpackAction(bus, stored);
}

export interface PlacedAction {
  readonly seq: number;
  readonly action: LetterAction;
}

/** A participant's view of the actions on its own letters. */
export class ActionLog {
  readonly #bus: Bus;
  readonly #subject: string;
  #last: PlacedAction | undefined;

  constructor(bus: Bus, participant: string) {
    this.#bus = bus;
    this.#subject = actionSubject(bus, participant);
  }

  /** Yields the actions since the last call, or all of them if the stream has gone back. */
  async *news(): AsyncGenerator<PlacedAction> {
    const from = this.#last && (await this.#holds(this.#last)) ? this.#last.seq + 1 : 1;
    for await (const stored of walkEventStream(this.#bus, "eventactions", this.#subject, from)) {
      const placed = { seq: stored.seq, action: unpackAction(this.#bus, stored) };
      yield placed;
      this.#last = placed;
    }
  }

  /** Stores an action again if the stream has lost it, and then returns its new sequence. */
  async restore(placed: PlacedAction): Promise<number | undefined> {
    if (await this.#holds(placed)) return undefined;
    const { state, config } = await streamInfo(this.#bus, eventStream(this.#bus, "eventactions"));
    // A full record drops its oldest on purpose.
    return state.messages < config.max_msgs_per_subject ? storeAction(this.#bus, placed.action) : undefined;
  }

  async #holds({ seq, action }: PlacedAction): Promise<boolean> {
    const found = await readMessage(this.#bus, eventStream(this.#bus, "eventactions"), { seq });
    return found?.subject === this.#subject && isDeepStrictEqual(unpackAction(this.#bus, found), action);
  }
}
