import type { Counter, Gauge, Histogram, Registry } from "prom-client";
import type { Op, Reply } from "../core/protocol.js";
import { EventMetrics } from "./event-metrics.js";
import { Instruments } from "./instruments.js";

export type Unhandled = "busy" | "malformed";

export class ParticipantMetrics {
  readonly events: EventMetrics;
  readonly #commands: Counter;
  readonly #refused: Counter;
  readonly #duration: Histogram;
  readonly #unanswered: Gauge;
  readonly #sources = new Map<string, () => number>();

  constructor(registry: Registry) {
    const make = new Instruments(registry);
    this.events = new EventMetrics(make);
    const by = ["participant", "command"];
    this.#commands = make.counter("participant_commands", "Commands answered.", ...by, "op", "outcome");
    this.#refused = make.counter("participant_refusals", "Commands that reached no handler.", ...by, "reason");
    this.#duration = make.seconds("participant_command_duration", "Time in the barrier and the handler.", ...by, "op");
    this.#unanswered = make.gauge(
      "participant_commands_in_flight",
      "Commands taken and not answered yet.",
      "participant",
    );
  }

  watch(participant: string, unanswered: () => number): void {
    this.#sources.set(participant, unanswered);
  }

  answered(participant: string, command: string, op: Op, outcome: Reply["outcome"], tookMs: number): void {
    this.#commands.inc({ participant, command, op, outcome });
    this.#duration.observe({ participant, command, op }, tookMs / 1000);
  }

  refused(participant: string, command: string, reason: Unhandled): void {
    this.#refused.inc({ participant, command, reason });
  }

  read(): void {
    this.events.read();
    for (const [participant, unanswered] of this.#sources) this.#unanswered.set({ participant }, unanswered());
  }
}
