import type { Logger } from "pino";
import { messageOf } from "../core/errors.js";
import { unlessAborted, within } from "../runtime/maybe-promise.js";
import type { ActorReport } from "../runtime/worker.js";
import { EventMeter } from "../telemetry/event-meter.js";
import type { Monitor } from "../telemetry/monitor.js";
import type { Bus } from "../transport/bus.js";
import { Code, hasCode, StorageFault } from "../transport/jetstream/api.js";
import { consume, ensureConsumer } from "../transport/jetstream/consumer.js";
import { Dispatcher, type DispatchLimits } from "./dispatcher.js";
import { eventsAtOnce, Feed, type FeedParts } from "./feed.js";
import { Loops, type Trouble } from "./loops.js";
import { pruneEventRows } from "./pruning.js";
import type { EventRegistry } from "./registry.js";
import { Relay } from "./relay.js";
import { sendersFor } from "./senders.js";
import type { Backlog } from "./stores/outbox-row.js";
import { requireClearEvents } from "./streams/stored-events.js";
import { type EventStreamOptions, ensureEventStreams, eventStream } from "./streams/streams.js";
import { trimEvents } from "./streams/trim.js";
import { settleCopies } from "./witness/copies.js";
import { Failures } from "./witness/failures.js";
import { ProgressBoard } from "./witness/progress.js";
import { Verifier } from "./witness/verifier.js";

export interface EventSettings extends EventStreamOptions, DispatchLimits {
  readonly keepRowsMs: number;
  readonly keepEventsMs: number;
  readonly pruneEveryMs: number;
  readonly monitor?: Monitor;
}

/** What one replica of a participant tells `skald status`. */
export interface EventReport {
  readonly participant: string;
  /** All that waits in its database, also for participants and namespaces that it does not serve. */
  readonly outbox: readonly Backlog[];
  readonly troubles: readonly Trouble[];
}

/** How soon a subscription that is not being fed looks again. */
const reopenAfterMs = 500;

/**
 * Runs one participant's relay, its subscriptions and their upkeep. A participant that declares no events has only the
 * relay, and needs nothing of JetStream unless another process puts an event into its outbox.
 */
export class EventService {
  readonly #parts: FeedParts;
  readonly #settings: EventSettings;
  readonly #logger: Logger;
  readonly #meter: EventMeter;
  readonly #failures: Failures;
  readonly #board: ProgressBoard;
  readonly #relay: Relay;
  readonly #feeds: Feed[];
  #usesStreams: boolean;
  /** Settled once the streams exist. It is dropped when one turns out to be missing. */
  #streams: Promise<void> | undefined;
  #streamProblem: string | undefined;
  #finishVerifying: () => Promise<unknown> = async () => {};

  constructor(bus: Bus, registry: EventRegistry, settings: EventSettings) {
    this.#settings = settings;
    this.#logger = bus.logger.child({ participant: registry.name });
    this.#meter = new EventMeter(registry.name, settings.monitor);
    this.#failures = new Failures(bus, registry, settings.keepRowsMs);
    this.#board = new ProgressBoard(bus, registry);
    const loops = new Loops(bus, this.#logger);
    const dispatcher = new Dispatcher(bus, registry, settings, this.#failures, this.#meter);
    this.#parts = { bus, registry, loops, dispatcher };
    this.#feeds = [...registry.subscriptions.values()].map((subscription) => new Feed(this.#parts, subscription));
    this.#usesStreams = registry.flow.reactions.length > 0;
    const withStreams = (work: () => Promise<void>): Promise<void> => {
      if (!this.#usesStreams) this.#startUpkeep();
      return this.#withStreams(work);
    };
    const senders = sendersFor({ ...this.#parts, meter: this.#meter, withStreams, makeRoom: () => this.#trim() });
    this.#relay = new Relay(registry, bus.subjects.namespace, loops, senders);
  }

  get usesStreams(): boolean {
    return this.#usesStreams;
  }

  /** Why no event can flow, for readiness. */
  get problem(): string | undefined {
    return this.#streamProblem && `has no streams for its events: ${this.#streamProblem}`;
  }

  /** Streams that are unsafe or of an unknown format stop the start. A broker that is only away does not. */
  async prepare(): Promise<void> {
    if (!this.#usesStreams) return;
    await this.#ensureStreams().catch((error) => {
      if (error instanceof StorageFault) throw error;
    });
    const { bus } = this.#parts;
    if (!bus.keys.given && !this.#streamProblem) await requireClearEvents(bus);
  }

  start(): void {
    if (this.#usesStreams) this.#startUpkeep();
    this.#relay.start();
    this.#meter.watch(() => ({
      outbox: this.#relay.backlog.filter((each) => this.#relay.isOwn(each)),
      feeds: this.#feeds,
    }));
  }

  report(): ActorReport {
    return { name: `events-${this.#parts.registry.name}`, counts: { ...this.#meter.counts } };
  }

  async eraseEnd(saga: string, id: string, runId: string): Promise<void> {
    if (this.#usesStreams) await this.#withStreams(() => this.#parts.dispatcher.eraseEnd(saga, id, runId));
  }

  health(): EventReport {
    const { registry, loops } = this.#parts;
    return { participant: registry.name, outbox: this.#relay.backlog, troubles: loops.troubles };
  }

  async stop(): Promise<void> {
    const { bus, loops } = this.#parts;
    await loops.stop();
    await Promise.all(this.#feeds.map((feed) => feed.finished));
    const checking = Promise.all([this.#finishVerifying(), loops.periodicEnded]);
    // A check that is given up is as safe as one that a crash cuts short: the next start goes on from its position.
    await within(checking, bus.timings.finishVerifyingMs, "verifying").catch((error) => {
      this.#logger.warn({ error: messageOf(error) }, "its last events will be verified at its next start");
    });
    await Promise.all(this.#feeds.map((feed) => feed.end()));
  }

  #startUpkeep(): void {
    const { bus, registry, loops, dispatcher } = this.#parts;
    const { pruneEveryMs, keepRowsMs } = this.#settings;
    const { verifyEventsEveryMs } = bus.timings;
    this.#usesStreams = true;
    this.#startVerifying();
    const retries = {
      stream: eventStream(bus, "eventretries"),
      name: registry.name,
      subject: bus.subjects.eventRetry(registry.name),
    };
    loops.keep("reading the queue of retries", async () => {
      const consumer = await this.#withStreams(() => ensureConsumer(bus, retries));
      const take = dispatcher.again.bind(dispatcher);
      await consume(bus, consumer, { maxInFlight: eventsAtOnce, take, signal: loops.signal });
    });
    let adopted = false;
    loops.every("checking the retries and dead letters", verifyEventsEveryMs, () =>
      this.#withStreams(async () => {
        if (!adopted) await this.#failures.adoptLetters();
        adopted = true;
        return this.#failures.heal();
      }),
    );
    loops.every("checking the events that it has sent", verifyEventsEveryMs, () =>
      this.#withStreams(() => settleCopies(bus, registry)),
    );
    loops.every("trimming the stream of events", pruneEveryMs, () => this.#withStreams(() => this.#trim()));
    for (const feed of this.#feeds) {
      loops.every(`pruning the rows of ${feed.topic}`, pruneEveryMs, () =>
        pruneEventRows(this.#parts, feed, this.#board.positions, keepRowsMs),
      );
    }
  }

  #startVerifying(): void {
    const { bus, loops } = this.#parts;
    const board = this.#board;
    const parts = { ...this.#parts, failures: this.#failures, positions: board.positions };
    const verifiers = this.#feeds.map((feed) => ({ feed, verifier: new Verifier(parts, feed) }));
    const round = async (): Promise<boolean> => {
      const announced = await this.#withStreams(() => board.read());
      const more = await Promise.all(
        verifiers.map(({ feed, verifier }) =>
          verifier.verify(announced.find(({ topic }) => topic === feed.topic)).catch((error) => {
            const missing = hasCode(error, Code.noStream);
            if (missing && !feed.subscription.source.saga) this.#streams = undefined;
            // The archive is missing until an engine has run, and `skald status` says that none does.
            if (!missing) loops.failed(`verifying ${feed.topic}`, error);
          }),
        ),
      );
      await board.announce();
      return more.includes(true);
    };
    const keepVerifying = async (): Promise<void> => {
      for (let goOn = true; goOn; ) {
        const more = await round();
        const pauses = this.#feeds.map((feed) => (feed.isOpen ? feed.retentionMs / 4 : reopenAfterMs));
        goOn = await loops.pause(more ? 0 : Math.min(bus.timings.verifyEventsEveryMs, ...pauses));
      }
    };
    let verifying: Promise<void> | undefined;
    loops.keep("announcing its events", () => {
      verifying = keepVerifying();
      // A stop waits for the round in progress under its own deadline, since a locked database can hold it for minutes.
      return unlessAborted(verifying, loops.signal);
    });
    this.#finishVerifying = async () => {
      await verifying?.catch(() => {});
      // A clean stop leaves nothing unverified, which a later trim or expiry would put in doubt.
      if (bus.connected && this.#feeds.some((feed) => !feed.hasEnded)) await round().catch(() => {});
    };
  }

  async #trim(): Promise<void> {
    const unclaimed = this.#feeds.map((feed) => feed.unclaimedSince);
    const consumers = await trimEvents(
      this.#parts.bus,
      Math.min(Date.now() - this.#settings.keepEventsMs, ...unclaimed),
    );
    if (consumers.length > 0)
      this.#logger.warn({ consumers }, "old events are kept for subscribers that lag or are away");
  }

  /** A stream that was deleted is made again, empty. What it held is healed from the databases, or reported as lost. */
  async #withStreams<T>(work: () => Promise<T>): Promise<T> {
    await this.#ensureStreams();
    return work().catch((error) => {
      this.#streams = undefined;
      throw error;
    });
  }

  #ensureStreams(): Promise<void> {
    this.#streams ??= ensureEventStreams(this.#parts.bus, this.#settings).then(
      () => {
        this.#streamProblem = undefined;
      },
      (error) => {
        this.#streams = undefined;
        this.#streamProblem = messageOf(error);
        throw error;
      },
    );
    return this.#streams;
  }
}
