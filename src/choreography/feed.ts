import pLimit from "p-limit";
import { streamName } from "../persistence/namespace.js";
import type { Bus } from "../transport/bus.js";
import { encode } from "../transport/codec.js";
import { type Stored, type StoredMessage, streamInfo } from "../transport/jetstream/api.js";
import { consume, type Durable } from "../transport/jetstream/consumer.js";
import type { ConsumerInfo, StreamInfo } from "../transport/jetstream/streams.js";
import type { Dispatcher } from "./dispatcher.js";
import { isEndedTopic, type Topic } from "./event-type.js";
import type { Loops } from "./loops.js";
import type { EventRegistry } from "./registry.js";
import { endedIn, erasedAtOf } from "./streams/ended-sagas.js";
import type { EventMessage } from "./streams/letters.js";
import { decryptEvent } from "./streams/stored-events.js";
import { eventStream } from "./streams/streams.js";
import { stuckIn } from "./streams/stuck-sagas.js";
import { consumerToken } from "./streams/subscriber-lag.js";
import type { Subscription } from "./subscription.js";

export interface FeedParts {
  readonly bus: Bus;
  readonly registry: EventRegistry;
  readonly dispatcher: Dispatcher;
  readonly loops: Loops;
}

export const eventsAtOnce = 32;
const pagesAtOnce = 4;
const lookUpsAtOnce = 500;

/** Brings one subscription its events, for as long as its verifier keeps it open. */
export class Feed {
  readonly subscription: Subscription;
  readonly topic: Topic;
  readonly durable: Durable;
  /** Where it begins if it is new: with the events stored after this time. */
  readonly since: number;
  readonly #parts: FeedParts;
  readonly #fewAtOnce = pLimit(eventsAtOnce);
  #reading: AbortController | undefined;
  #finished: Promise<unknown> = Promise.resolve();
  #retentionMs = Infinity;
  #madeAt = 0;
  #hasOpened = false;
  #hasEnded = false;

  constructor(parts: FeedParts, subscription: Subscription) {
    const { bus, registry, loops } = parts;
    const { topic, saga } = subscription.source;
    this.#parts = parts;
    this.subscription = subscription;
    this.topic = topic;
    this.since = subscription.handler.from === "now" ? Date.now() - 1 : 0;
    const ofStuck = saga !== undefined && !isEndedTopic(topic);
    this.durable = {
      stream: saga ? streamName(bus, "archive") : eventStream(bus, "events"),
      name: `${registry.name}=${saga ? consumerToken(saga, ofStuck) : topic}`,
      subject: ofStuck ? bus.subjects.stuck() : saga ? bus.subjects.archive("*") : bus.subjects.event(topic),
    };
    loops.signal.addEventListener("abort", () => this.close());
  }

  get isOpen(): boolean {
    return this.#reading !== undefined;
  }

  get hasEnded(): boolean {
    return this.#hasEnded;
  }

  /** Until it has opened, it may have no consumer that would keep the events after this time from being trimmed. */
  get unclaimedSince(): number {
    return this.#hasOpened || this.subscription.source.saga ? Infinity : this.since;
  }

  /** How long its stream keeps a message that nobody has handled. */
  get retentionMs(): number {
    return this.#retentionMs;
  }

  /** Resolves once all that it has taken is dealt with. */
  get finished(): Promise<unknown> {
    return this.#finished;
  }

  async streamInfo(): Promise<StreamInfo> {
    const info = await streamInfo(this.#parts.bus, this.durable.stream);
    this.#retentionMs = info.config.max_age / 1e6 || Infinity;
    return info;
  }

  /** A feed whose consumer is lost closes, and stays so until the stream has been verified again. */
  open(consumer: ConsumerInfo, madeAt = 0): void {
    const { bus, loops } = this.#parts;
    this.#madeAt = madeAt;
    this.#hasOpened = true;
    if (this.#reading || loops.signal.aborted) return;
    const reading = new AbortController();
    this.#reading = reading;
    const maxInFlight = this.subscription.source.saga ? pagesAtOnce : eventsAtOnce;
    const take = async (message: Stored): Promise<undefined> =>
      void (await this.#deliver(await this.#eventsIn(message)));
    const consuming = consume(bus, consumer, { maxInFlight, take, signal: reading.signal }).catch((error) => {
      if (this.#reading === reading) this.close();
      loops.failed(`reading ${this.topic}`, error);
    });
    this.#finished = Promise.all([this.#finished, consuming]).then(() => {});
  }

  close(): void {
    this.#reading?.abort();
    this.#reading = undefined;
  }

  /** Refuses skipped events from now on, so that no handler runs once this has resolved. */
  end(): Promise<unknown> {
    this.#hasEnded = true;
    return this.#finished;
  }

  /** Delivers those events among some messages of the stream of which the subscriber's database has no trace. */
  async deliverSkipped(messages: readonly StoredMessage[]): Promise<void> {
    const { bus, registry, dispatcher } = this.#parts;
    const events: EventMessage[] = [];
    for (const message of messages) {
      if (this.subscription.source.saga || message.subject === this.durable.subject) {
        events.push(...(await this.#eventsIn(message)));
      }
    }
    for (let start = 0; start < events.length; start += lookUpsAtOnce) {
      const skipped = await dispatcher.unknownAmong(this.subscription, events.slice(start, start + lookUpsAtOnce));
      if (skipped.length === 0) continue;
      if (this.#hasEnded) throw new Error("the subscriber has stopped");
      const about = { participant: registry.name, topic: this.topic, count: skipped.length };
      // A stand-in is for a page that an erasure took from under the consumer.
      if (messages.some(({ data }) => data.length > 0))
        bus.logger.error(about, "the broker's consumer has skipped events; they are delivered now");
      const delivering = this.#deliver(skipped);
      this.#finished = Promise.allSettled([this.#finished, delivering]).then(() => {});
      await delivering;
    }
  }

  /** The page of the archive that a database of an earlier release noted. */
  async formerPosition(): Promise<number | undefined> {
    const { bus, registry } = this.#parts;
    const { store } = registry;
    const mark = { command: this.subscription.command, namespace: bus.subjects.namespace, name: "position" } as const;
    return store.transaction((tx) => store.events.readMark(tx, mark));
  }

  async #eventsIn(message: Stored): Promise<EventMessage[]> {
    const { topic, saga } = this.subscription.source;
    if (!saga) return [{ topic, body: decryptEvent(this.#parts.bus, topic, message.data) }];
    const { bus } = this.#parts;
    const { status } = this.subscription.handler;
    const news = isEndedTopic(topic) ? await endedIn(bus, message, saga, status) : stuckIn(bus, message, saga);
    // A saga that was erased before the subscription was made is as little its concern as one that had expired.
    const own = news.filter((envelope) => (erasedAtOf(envelope) ?? Infinity) >= this.#madeAt);
    return own.map((envelope) => ({ topic, body: encode(envelope) }));
  }

  async #deliver(events: readonly EventMessage[]): Promise<void> {
    const attempts = events.map((event) => this.#fewAtOnce(() => this.#parts.dispatcher.first(event)));
    await Promise.allSettled(attempts);
    await Promise.all(attempts);
  }
}
