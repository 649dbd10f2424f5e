import type { Logger } from "pino";
import { messageOf, SkaldError } from "../core/errors.js";
import { maskFor } from "../core/masking.js";
import { within } from "../runtime/maybe-promise.js";
import type { EventMeter } from "../telemetry/event-meter.js";
import { inEventSpan } from "../telemetry/event-span.js";
import type { Bus } from "../transport/bus.js";
import { decode } from "../transport/codec.js";
import type { Stored } from "../transport/jetstream/api.js";
import { MissingKey } from "../transport/keys.js";
import { traceHeaders } from "../transport/trace-context.js";
import { ask } from "../transport/wire.js";
import {
  attemptsWithin,
  digest,
  type Envelope,
  type EventInfo,
  type EventLetter,
  endedTopics,
  eventPauseMs,
  isEndedTopic,
  readEnvelope,
  startTopic,
} from "./event-type.js";
import type { EventRegistry } from "./registry.js";
import type { OutboxRow } from "./stores/outbox-row.js";
import { type EventMessage, envelopeIn, unpackRetry } from "./streams/letters.js";
import { erasedUnheard, type HandlerFailure, type Subscription } from "./subscription.js";
import type { Failures } from "./witness/failures.js";

export interface DispatchLimits {
  readonly maxHops: number;
  readonly handlerTimeoutMs: number;
}

export type LetterDraft = Omit<EventLetter, "participant" | "at">;

type Failure = HandlerFailure & Partial<Pick<EventInfo, "eventId" | "correlationId">>;

const startWithinMs = 2000;
const defaultMaxAttempts = attemptsWithin(3_600_000);

/**
 * Decides what becomes of each delivery to one participant. One that fails moves to the participant's own queue of
 * retries, so that it holds up neither the events behind it nor the other sagas of its page.
 */
export class Dispatcher {
  readonly #bus: Bus;
  readonly #registry: EventRegistry;
  readonly #limits: DispatchLimits;
  readonly #failures: Failures;
  readonly #meter: EventMeter;
  readonly #logger: Logger;

  constructor(bus: Bus, registry: EventRegistry, limits: DispatchLimits, failures: Failures, meter: EventMeter) {
    this.#bus = bus;
    this.#registry = registry;
    this.#limits = limits;
    this.#failures = failures;
    this.#meter = meter;
    this.#logger = bus.logger.child({ participant: registry.name });
  }

  /** Resolves once the message is handled, or is safe somewhere else. */
  async first(message: EventMessage): Promise<void> {
    const failure = await this.#attempt(message, 1);
    if (failure && !(await this.#givesUp(message, failure, 1))) {
      await this.#failures.queue(this.#letterIdOf(message), {
        ...message,
        participant: this.#registry.name,
        attempts: 1,
      });
    }
  }

  /** Takes a message of the queue of retries. Resolves with a pause if it is to come again. */
  async again({ data, seq }: Stored): Promise<number | undefined> {
    const retry = unpackRetry(this.#bus, data);
    const letterId = this.#letterIdOf(retry);
    const isErased = async (): Promise<boolean> => isEndedTopic(retry.topic) && this.#failures.isErased(letterId);
    if (await isErased()) return undefined;
    // Not the broker's count of deliveries: one that finds no key, or no database, is no attempt.
    const attempts = (await this.#failures.takeRetry(letterId, retry, seq)) + 1;
    const failure = await this.#attempt(retry, attempts);
    if (!failure) await this.#failures.forget(letterId);
    if (!failure || (await isErased()) || (await this.#givesUp(retry, failure, attempts))) return undefined;
    await this.#failures.countAttempts(letterId, attempts);
    return eventPauseMs(attempts - 1) * (0.75 + Math.random() / 2);
  }

  /** Puts a letter without a body in the place of any retry or letter of a saga's end. */
  async eraseEnd(saga: string, id: string, runId: string): Promise<void> {
    for (const topic of endedTopics(saga)) {
      const letterId = this.#letterIdFor(topic, saga, runId);
      const state = await this.#failures.stateOf(letterId);
      if (state !== "retrying" && state !== "open") continue;
      const about = { letterId, topic, eventId: runId, correlationId: id };
      await this.raise({ ...about, cause: "missed", message: erasedUnheard, attempts: 0 });
    }
  }

  /** Those of a subscription's events that have neither had their effect nor failed. */
  async unknownAmong(subscription: Subscription, messages: readonly EventMessage[]): Promise<EventMessage[]> {
    const events = messages.map((message) => {
      const envelope = envelopeIn(message.body);
      const key = envelope ? subscription.keyOf(envelope, this.#bus.subjects.namespace) : "";
      return { message, key, letterId: this.#letterIdOf(message, envelope) };
    });
    // Failures first: a retry that succeeds writes its row, and only then drops its note.
    const failed = new Set(await this.#failures.among(events.map(({ letterId }) => letterId)));
    const keys = events.map(({ key }) => key);
    const handled = new Set(await this.#registry.store.events.witness.handledAmong(subscription.command, keys));
    return events
      .filter(({ key, letterId }) => !handled.has(key) && !failed.has(letterId))
      .map(({ message }) => message);
  }

  askToStart(saga: string, body: Uint8Array): Promise<unknown> {
    const { trace, ...request } = decode(body);
    const headers = typeof trace === "string" ? traceHeaders(trace) : undefined;
    return ask(this.#bus, this.#bus.subjects.request("start", saga), request, startWithinMs, headers);
  }

  async raise(letter: LetterDraft, body?: Uint8Array, row?: OutboxRow): Promise<void> {
    await this.#failures.raise({ ...letter, participant: this.#registry.name, at: Date.now() }, body, row);
    this.#meter.gaveUp(letter.topic, letter.cause);
    const { message: error, ...rest } = letter;
    this.#logger.error({ ...rest, error }, "an event became a dead letter");
  }

  #letterIdOf({ topic, body }: EventMessage, envelope = envelopeIn(body)): string {
    return this.#letterIdFor(topic, envelope?.source ?? "", envelope?.eventId ?? body);
  }

  #letterIdFor(topic: string, source: string, event: string | Uint8Array): string {
    return digest(this.#registry.name, topic, source, event).slice(0, 16);
  }

  async #givesUp(message: EventMessage, { final, ...failure }: Failure, attempts: number): Promise<boolean> {
    const { topic, body } = message;
    const { cause, message: error, eventId, correlationId } = failure;
    if (
      cause === "failed" &&
      !final &&
      attempts < (this.#registry.subscriptions.get(topic)?.maxAttempts ?? defaultMaxAttempts)
    ) {
      this.#logger.warn({ topic, eventId, correlationId, attempts, error }, "an event's handler failed");
      return false;
    }
    await this.raise({ letterId: this.#letterIdOf(message), topic, ...failure, attempts }, body);
    return true;
  }

  async #attempt(message: EventMessage, attempt: number): Promise<Failure | undefined> {
    const { topic, body } = message;
    if (topic.startsWith(startTopic(""))) return this.#attemptStart(topic.slice(startTopic("").length), body);
    const began = performance.now();
    const failure = await this.#attemptEvent(message, attempt);
    this.#meter.attempted(topic, failure ? "failed" : "handled", performance.now() - began);
    return failure;
  }

  async #attemptEvent({ topic, body, despite }: EventMessage, attempt: number): Promise<Failure | undefined> {
    let envelope: Envelope;
    try {
      envelope = readEnvelope(decode(body));
    } catch (error) {
      return { cause: "invalid", message: messageOf(error) };
    }
    const { eventId, correlationId, hops, trace } = envelope;
    const { maxHops, handlerTimeoutMs } = this.#limits;
    const { name: participant, subscriptions } = this.#registry;
    const about = { eventId, correlationId };
    if (hops > maxHops && !despite) {
      return { ...about, cause: "hopLimit", message: `${hops} events led up to this one, and the limit is ${maxHops}` };
    }
    // In a rolling deploy, the next attempt may reach a replica that has the handler.
    const subscription = subscriptions.get(topic);
    if (!subscription) return { ...about, cause: "failed", message: `${participant} has no handler for ${topic}` };
    const options = { namespace: this.#bus.subjects.namespace, logger: this.#logger, despiteAge: despite === "tooOld" };
    const failure = await inEventSpan({ participant, topic, attempt, ...about, trace }, () =>
      within(subscription.deliver(envelope, options), handlerTimeoutMs, "the handler").catch(
        (error): HandlerFailure => {
          if (error instanceof MissingKey) throw error;
          return { cause: "failed", message: messageOf(error) };
        },
      ),
    );
    return failure && { ...about, ...failure };
  }

  async #attemptStart(saga: string, body: Uint8Array): Promise<Failure | undefined> {
    try {
      await this.askToStart(saga, body);
      return undefined;
    } catch (error) {
      // A saga that no engine knows may be on its way in a deploy.
      const final = error instanceof SkaldError && !error.retryable && error.code !== "notFound";
      const { id, input } = decode(body);
      // A schema may quote what it refuses, and this text goes to the log.
      return {
        cause: final ? "refused" : "failed",
        message: maskFor([input])(messageOf(error)),
        correlationId: String(id),
      };
    }
  }
}
