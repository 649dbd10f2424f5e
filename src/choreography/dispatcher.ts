import type { Logger } from "pino";
import { messageOf, SkaldError } from "../core/errors.js";
import { within } from "../runtime/maybe-promise.js";
import type { Bus } from "../transport/bus.js";
import { decode } from "../transport/codec.js";
import type { Delivery } from "../transport/jetstream/consumer.js";
import { ask } from "../transport/wire.js";
import {
  attemptsWithin,
  type EventInfo,
  type EventLetter,
  eventPauseMs,
  readEnvelope,
  startTopic,
} from "./event-type.js";
import type { EventRegistry } from "./registry.js";
import { type EventMessage, queueRetry, storeEventLetter, unpackRetry } from "./streams/letters.js";
import { digest, type HandlerFailure } from "./subscription.js";

export interface DispatchLimits {
  readonly maxHops: number;
  readonly handlerTimeoutMs: number;
}

type Failure = HandlerFailure & Partial<Pick<EventInfo, "eventId" | "source" | "correlationId">>;

const startWithinMs = 2000;
const defaultMaxAttempts = attemptsWithin(3_600_000);

/**
 * Decides what becomes of each delivery to one participant. One that fails moves to the participant's own queue of
 * retries, so that it holds up neither the events behind it nor the other sagas of its page.
 */
export class Dispatcher {
  readonly counts = { delivered: 0, handled: 0, failed: 0, deadLetters: 0 };
  readonly #bus: Bus;
  readonly #registry: EventRegistry;
  readonly #limits: DispatchLimits;
  readonly #logger: Logger;

  constructor(bus: Bus, registry: EventRegistry, limits: DispatchLimits) {
    this.#bus = bus;
    this.#registry = registry;
    this.#limits = limits;
    this.#logger = bus.logger.child({ participant: registry.name });
  }

  /** Resolves once the parcel is handled, or is safe somewhere else. */
  async first(parcel: EventMessage): Promise<undefined> {
    const failure = await this.#attempt(parcel);
    if (failure && !(await this.#givesUp(parcel, failure, 1))) {
      await queueRetry(this.#bus, { ...parcel, participant: this.#registry.name, attempts: 1 });
    }
  }

  /** Takes a message of the queue of retries. Resolves with a pause if it is to come again. */
  async again({ data, times }: Delivery): Promise<number | undefined> {
    const retry = unpackRetry(data);
    const attempts = retry.attempts + times;
    const failure = await this.#attempt(retry);
    if (!failure || (await this.#givesUp(retry, failure, attempts))) return undefined;
    return eventPauseMs(attempts - 1) * (0.75 + Math.random() / 2);
  }

  /** Starts a saga from the outbox. Rejects while no engine answers: the row then waits, however long that takes. */
  async start(saga: string, body: Uint8Array): Promise<void> {
    try {
      await this.#askToStart(saga, body);
    } catch (error) {
      if (!(error instanceof SkaldError) || error.retryable) throw error;
      await this.first({ topic: startTopic(saga), body });
    }
  }

  async raise(letter: Omit<EventLetter, "participant" | "at">, body?: Uint8Array): Promise<void> {
    await storeEventLetter(this.#bus, { ...letter, participant: this.#registry.name, at: Date.now() }, body);
    this.counts.deadLetters++;
    const { message: error, ...rest } = letter;
    this.#logger.error({ ...rest, error }, "an event became a dead letter");
  }

  async #givesUp({ topic, body }: EventMessage, { source, ...failure }: Failure, attempts: number): Promise<boolean> {
    this.counts.failed++;
    const { cause, message: error, eventId, correlationId } = failure;
    if (cause === "failed" && attempts < (this.#registry.subscriptions.get(topic)?.maxAttempts ?? defaultMaxAttempts)) {
      this.#logger.warn({ topic, eventId, correlationId, attempts, error }, "an event's handler failed");
      return false;
    }
    const letterId = digest(this.#registry.name, topic, source ?? "", eventId ?? body).slice(0, 16);
    await this.raise({ letterId, topic, ...failure, attempts }, body);
    return true;
  }

  #attempt(parcel: EventMessage): Promise<Failure | undefined> {
    const saga = parcel.topic.startsWith(startTopic("")) && parcel.topic.slice(startTopic("").length);
    return saga ? this.#attemptStart(saga, parcel.body) : this.#attemptEvent(parcel);
  }

  async #attemptEvent({ topic, body, despite }: EventMessage): Promise<Failure | undefined> {
    this.counts.delivered++;
    let envelope: ReturnType<typeof readEnvelope>;
    try {
      envelope = readEnvelope(decode(body));
    } catch (error) {
      return { cause: "invalid", message: messageOf(error) };
    }
    const { eventId, source, correlationId, hops } = envelope;
    const { maxHops, handlerTimeoutMs } = this.#limits;
    const about = { eventId, source, correlationId };
    if (hops > maxHops && !despite) {
      return { ...about, cause: "hopLimit", message: `${hops} events led up to this one, and the limit is ${maxHops}` };
    }
    // In a rolling deploy, the next attempt may reach a replica that has the handler.
    const subscription = this.#registry.subscriptions.get(topic);
    if (!subscription)
      return { ...about, cause: "failed", message: `${this.#registry.name} has no handler for ${topic}` };
    const options = { namespace: this.#bus.subjects.namespace, logger: this.#logger, despiteAge: despite === "tooOld" };
    const failure = await within(subscription.deliver(envelope, options), handlerTimeoutMs, "the handler").catch(
      (error): HandlerFailure => ({ cause: "failed", message: messageOf(error) }),
    );
    if (!failure) this.counts.handled++;
    return failure && { ...about, ...failure };
  }

  async #attemptStart(saga: string, body: Uint8Array): Promise<Failure | undefined> {
    try {
      await this.#askToStart(saga, body);
      return undefined;
    } catch (error) {
      // A saga that no engine knows may be on its way in a deploy.
      const final = error instanceof SkaldError && !error.retryable && error.code !== "notFound";
      return { cause: final ? "refused" : "failed", message: messageOf(error), correlationId: String(decode(body).id) };
    }
  }

  #askToStart(saga: string, body: Uint8Array): Promise<unknown> {
    return ask(this.#bus, this.#bus.subjects.request("start", saga), decode(body), startWithinMs);
  }
}
