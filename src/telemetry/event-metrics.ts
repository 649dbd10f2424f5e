import type { Counter, Gauge, Histogram } from "prom-client";
import type { Instruments } from "./instruments.js";

export type EventOutcome = "handled" | "failed";

export interface EventGauges {
  readonly outbox: readonly { readonly count: number; readonly oldestAt: number }[];
  readonly feeds: readonly { readonly topic: string; readonly isOpen: boolean }[];
}

export class EventMetrics {
  readonly #published: Counter;
  readonly #attempts: Counter;
  readonly #letters: Counter;
  readonly #duration: Histogram;
  readonly #rows: Gauge;
  readonly #age: Gauge;
  readonly #open: Gauge;
  readonly #sources = new Map<string, () => EventGauges>();

  constructor(make: Instruments) {
    const by = ["participant", "event"];
    this.#published = make.counter("participant_events_published", "Events that left the outbox.", ...by);
    this.#attempts = make.counter("participant_events", "Attempts to handle an event.", ...by, "outcome");
    this.#letters = make.counter("participant_dead_letters", "Dead letters of events.", ...by, "cause");
    this.#duration = make.seconds("participant_event_duration", "Time in the barrier and the handler.", ...by);
    this.#rows = make.gauge("outbox_rows", "Messages that are committed and not sent yet.", "participant");
    this.#age = make.gauge("outbox_oldest_seconds", "The age of the oldest of them, or 0.", "participant");
    this.#open = make.gauge("subscription_up", "1 while a subscription takes events, otherwise 0.", ...by);
  }

  watch(participant: string, read: () => EventGauges): void {
    this.#sources.set(participant, read);
  }

  published(participant: string, event: string): void {
    this.#published.inc({ participant, event });
  }

  attempted(participant: string, event: string, outcome: EventOutcome, tookMs: number): void {
    this.#attempts.inc({ participant, event, outcome });
    this.#duration.observe({ participant, event }, tookMs / 1000);
  }

  gaveUp(participant: string, event: string, cause: string): void {
    this.#letters.inc({ participant, event, cause });
  }

  read(): void {
    for (const [participant, read] of this.#sources) {
      const { outbox, feeds } = read();
      const rows = outbox.reduce((sum, { count }) => sum + count, 0);
      this.#rows.set({ participant }, rows);
      this.#age.set({ participant }, Math.max(0, ...outbox.map(({ oldestAt }) => Date.now() - oldestAt)) / 1000);
      for (const { topic, isOpen } of feeds) this.#open.set({ participant, event: topic }, Number(isOpen));
    }
  }
}
