import type { EventGauges, EventMetrics, EventOutcome } from "./event-metrics.js";
import type { Monitor } from "./monitor.js";

/** Counts one participant's events: always for `skald actors`, and for a monitor if there is one. */
export class EventMeter {
  readonly counts = { published: 0, delivered: 0, handled: 0, failed: 0, deadLetters: 0 };
  readonly #participant: string;
  readonly #metrics: EventMetrics | undefined;

  constructor(participant: string, monitor?: Monitor) {
    this.#participant = participant;
    this.#metrics = monitor?.participants.events;
  }

  watch(read: () => EventGauges): void {
    this.#metrics?.watch(this.#participant, read);
  }

  published(event: string): void {
    this.counts.published++;
    this.#metrics?.published(this.#participant, event);
  }

  attempted(topic: string, outcome: EventOutcome, tookMs: number): void {
    this.counts.delivered++;
    this.counts[outcome]++;
    this.#metrics?.attempted(this.#participant, topic, outcome, tookMs);
  }

  gaveUp(topic: string, cause: string): void {
    this.counts.deadLetters++;
    this.#metrics?.gaveUp(this.#participant, topic, cause);
  }
}
