import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import pLimit from "p-limit";
import type { Logger } from "pino";
import { messageOf } from "../core/errors.js";
import { streamName } from "../persistence/namespace.js";
import type { ActorReport } from "../runtime/worker.js";
import type { Bus } from "../transport/bus.js";
import { encode } from "../transport/codec.js";
import { Code, hasCode, JetStreamError, StorageFault, store } from "../transport/jetstream/api.js";
import { type Durable, ensureConsumer, PullConsumer, type Take } from "../transport/jetstream/consumer.js";
import { Dispatcher, type DispatchLimits } from "./dispatcher.js";
import type { EventRegistry } from "./registry.js";
import { relay } from "./relay.js";
import type { OutboxRow } from "./stores/tables.js";
import { endedIn } from "./streams/ended-sagas.js";
import {
  type EventStream,
  type EventStreamOptions,
  ensureEventStream,
  eventStream,
  storeFlow,
  trimEvents,
} from "./streams/streams.js";
import type { Subscription } from "./subscription.js";
import { checkPosition, pruneEventRows, releaseDiscarded } from "./upkeep.js";

export interface EventSettings extends EventStreamOptions, DispatchLimits {
  readonly keepRowsMs: number;
  readonly keepEventsMs: number;
  readonly pruneEveryMs: number;
}

const eventsAtOnce = 32;
const pagesAtOnce = 4;
const pauseAfterTroubleMs = 500;
const repeatWarningMs = 60_000;
const maxPositionIntervalMs = 5000;

/** Runs one participant's subscriptions, its relays and their upkeep. Each outlasts any outage by starting again. */
export class EventService {
  readonly #bus: Bus;
  readonly #registry: EventRegistry;
  readonly #settings: EventSettings;
  readonly #logger: Logger;
  readonly #dispatcher: Dispatcher;
  readonly #stopping = new AbortController();
  readonly #loops: Promise<void>[] = [];
  readonly #streams: EventStream[] = ["eventretries", "eventletters", "eventactions", "eventflows"];
  #published = 0;

  constructor(bus: Bus, registry: EventRegistry, settings: EventSettings) {
    this.#bus = bus;
    this.#registry = registry;
    this.#settings = settings;
    this.#logger = bus.logger.child({ participant: registry.name });
    this.#dispatcher = new Dispatcher(bus, registry, settings);
    const subscribes = [...registry.subscriptions.values()].some(({ source }) => !source.saga);
    if (subscribes || registry.flow.reactions.some(({ publishes }) => publishes.length > 0))
      this.#streams.push("events");
    setMaxListeners(0, this.#stopping.signal);
  }

  /** Streams that are unsafe or of an unknown format stop the start. A broker that is only away does not. */
  async prepare(): Promise<void> {
    await this.#ensureStreams().catch((error) => {
      if (error instanceof StorageFault) throw error;
    });
  }

  start(): void {
    const bus = this.#bus;
    const { name, flow, subscriptions } = this.#registry;
    this.#keep("announcing its events", async () => {
      await this.#ensureStreams();
      await storeFlow(bus, flow);
    });
    const retries = { stream: eventStream(bus, "eventretries"), name, subject: bus.subjects.eventRetry(name) };
    this.#feed(retries, eventsAtOnce, (delivery) => this.#dispatcher.again(delivery));
    for (const subscription of subscriptions.values()) this.#subscribe(subscription);
    if ([...subscriptions.values()].some(({ handler }) => handler.outside)) {
      let from = 1;
      this.#every("releasing the rows of discarded events", async () => {
        from = await releaseDiscarded(bus, this.#registry, from, this.#stopping.signal);
      });
    }
    if (flow.reactions.some(({ publishes, starts }) => publishes.length + starts.length > 0)) this.#relay();
    if (this.#streams.includes("events")) this.#every("trimming the stream of events", () => this.#trim());
  }

  report(): ActorReport {
    const counts = { published: this.#published, ...this.#dispatcher.counts };
    return { name: `events-${this.#registry.name}`, mailbox: 0, restarts: 0, counts };
  }

  async stop(): Promise<void> {
    this.#stopping.abort();
    await Promise.all(this.#loops);
  }

  #subscribe(subscription: Subscription): void {
    const bus = this.#bus;
    const { topic, saga } = subscription.source;
    const { from, status } = subscription.handler;
    const durable = {
      stream: saga ? streamName(bus, "archive") : eventStream(bus, "events"),
      name: `${this.#registry.name}=${saga ?? topic}`,
      subject: saga ? bus.subjects.archive("*") : bus.subjects.event(topic),
      since: from === "now" ? new Date() : undefined,
    };
    const subscribed = { bus, store: this.#registry.store, subscription, durable };
    const { signal } = this.#stopping;
    this.#every(`pruning the rows of ${topic}`, () => pruneEventRows(subscribed, this.#settings.keepRowsMs, signal));
    if (!saga) {
      this.#feed(durable, eventsAtOnce, ({ data }) => this.#dispatcher.first({ topic, body: data }));
      return;
    }
    const fewAtOnce = pLimit(eventsAtOnce);
    this.#feed(durable, pagesAtOnce, async (page) => {
      const ended = await endedIn(bus, page, saga, status);
      const attempts = ended.map((each) => fewAtOnce(() => this.#dispatcher.first({ topic, body: encode(each) })));
      await Promise.allSettled(attempts);
      await Promise.all(attempts);
      return undefined;
    });
    this.#keep(`noting its place in ${topic}`, async () => {
      await ensureConsumer(bus, durable);
      // Once more after the signal, so that a clean stop leaves little in doubt.
      for (let last = false; !last && !(signal.aborted && !bus.connected); ) {
        last = signal.aborted;
        const retentionMs = await checkPosition(subscribed, this.#dispatcher);
        await this.#pause(Math.min(retentionMs / 4, maxPositionIntervalMs));
      }
    });
  }

  #feed(durable: Durable, maxInFlight: number, take: Take): void {
    this.#keep(`reading ${durable.subject}`, async (again) => {
      if (again) await this.#ensureStreams();
      await ensureConsumer(this.#bus, durable);
      await new PullConsumer(this.#bus, durable, maxInFlight, take).run(this.#stopping.signal);
    });
  }

  /** Starts have a relay of their own, so that events do not wait for an engine. */
  #relay(): void {
    const bus = this.#bus;
    const { namespace } = bus.subjects;
    const { signal } = this.#stopping;
    const bytesOf = ({ body }: OutboxRow): Uint8Array => encode(JSON.parse(body));
    const publish = async (row: OutboxRow): Promise<void> => {
      await store(bus, bus.subjects.event(row.name), bytesOf(row));
      this.#published++;
    };
    this.#keep("publishing from the outbox", async (again) => {
      if (again) await ensureEventStream(bus, "events", this.#settings);
      await relay(this.#registry, { namespace, kind: "event" }, publish, signal).catch(async (error) => {
        if (error instanceof JetStreamError && error.storageFull) await this.#trim();
        throw error;
      });
    });
    const start = (row: OutboxRow): Promise<void> => this.#dispatcher.start(row.name, bytesOf(row));
    this.#keep("starting sagas from the outbox", () =>
      relay(this.#registry, { namespace, kind: "start" }, start, signal),
    );
  }

  async #trim(): Promise<void> {
    const consumers = await trimEvents(this.#bus, Date.now() - this.#settings.keepEventsMs);
    if (consumers.length > 0)
      this.#logger.warn({ consumers }, "old events are kept for subscribers that lag or are away");
  }

  async #ensureStreams(): Promise<void> {
    await Promise.all(this.#streams.map((role) => ensureEventStream(this.#bus, role, this.#settings)));
  }

  #every(task: string, work: () => Promise<void>): void {
    this.#keep(task, async () => {
      while (await this.#pause(this.#settings.pruneEveryMs * (0.5 + Math.random()), false)) await work();
    });
  }

  /** Runs the work again until it returns. `again` says that it has failed before. */
  #keep(task: string, work: (again: boolean) => Promise<void>): void {
    const loop = async (): Promise<void> => {
      let warnedAt = -Infinity;
      for (let again = false; !this.#bus.closed; again = true) {
        try {
          return await work(again);
        } catch (error) {
          // The archive is missing until an engine has run, and the bus reports its own outages.
          const expected = hasCode(error, Code.noStream) || !this.#bus.connected || this.#stopping.signal.aborted;
          if (!expected && performance.now() - warnedAt > repeatWarningMs) {
            warnedAt = performance.now();
            this.#logger.warn({ error: messageOf(error) }, `${task} failed, and will be tried again`);
          }
        }
        if (!(await this.#pause(pauseAfterTroubleMs))) return;
      }
    };
    this.#loops.push(loop());
  }

  /** Resolves with false if the service is stopping. */
  #pause(ms: number, ref = true): Promise<boolean> {
    return sleep(Math.min(ms, 2 ** 31 - 1), true, { signal: this.#stopping.signal, ref }).catch(() => false);
  }
}
