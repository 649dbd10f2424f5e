// Every label comes from a definition or from Skald's own words, so neither callers nor participants can add a series.

import type { Registry } from "prom-client";
import { findStep, pathOf, type SagaDefinition } from "../core/definition.js";
import { beganAt } from "../core/delayed-start.js";
import type { SagaEvent } from "../core/events.js";
import type { SagaState } from "../core/state.js";
import { type Counted, liveStatuses, takeCensus } from "./census.js";
import { Instruments } from "./instruments.js";
import type { Tally } from "./tally.js";

/** An engine as it stands. */
export interface EngineReading {
  readonly sagas: readonly string[];
  readonly warnAfterMs: number;
  readonly partitions: readonly PartitionReading[];
  readonly sendQueues: ReadonlyMap<string, { readonly inFlight: number; readonly queued: number }>;
  readonly requests: Iterable<Tally>;
}

export interface PartitionReading {
  readonly partition: number;
  readonly sagas: Iterable<Counted>;
  readonly logBacklogBytes: number;
  readonly archiveBacklog: number;
  readonly mailboxBacklog: number;
}

const letterKinds = [
  ["timedOut", "compensating"],
  ["error", "compensating"],
  ["timedOut", "settling"],
  ...["timedOut", "rejected", "undoFailed", "settleFailed", "error"].map((cause) => [cause, "operator"]),
];

export class EngineMetrics {
  readonly #counted;
  /** Set afresh for each scrape, so that a partition that has moved away leaves no series behind. */
  readonly #read;
  #source: (() => EngineReading) | undefined;

  constructor(registry: Registry) {
    const make = new Instruments(registry);
    this.#counted = {
      started: make.counter("sagas_started", "Sagas accepted.", "saga"),
      ended: make.counter(
        "sagas_ended",
        "Sagas that completed, were compensated or were abandoned.",
        "saga",
        "outcome",
      ),
      duration: make.seconds("saga_duration", "From a saga's start to its end.", "saga", "outcome"),
      step: make.seconds("step_duration", "From a command step's start to its verdict.", "saga", "step"),
      rejected: make.counter("steps_rejected", "Steps that a participant rejected.", "saga", "step", "code"),
      undone: make.counter("steps_undone", "Steps undone.", "saga", "step"),
      letters: make.counter("dead_letters", "Dead letters raised.", "saga", "cause", "next"),
    };
    this.#read = {
      live: make.gauge("sagas_live", "Sagas that have not ended.", "saga", "status"),
      stalled: make.gauge("sagas_stalled", "Sagas without progress for warnAfter, and not stuck yet.", "saga"),
      inFlight: make.gauge("commands_in_flight", "Commands sent and not answered yet.", "participant"),
      queued: make.gauge("commands_queued", "Commands that wait for their turn to be sent.", "participant"),
      log: make.gauge("log_backlog_bytes", "Decisions that wait to be journaled.", "partition"),
      archive: make.gauge("archive_backlog", "Ended sagas that wait to be archived.", "partition"),
      mailbox: make.gauge("mailbox_backlog", "Messages in the mailboxes of saga actors.", "partition"),
      requests: make.counter("requests", "Requests answered or refused.", "verb"),
      refused: make.counter("requests_refused", "Requests refused.", "verb", "code"),
    };
  }

  watch(source: () => EngineReading): void {
    this.#source = source;
    // A series that begins at 1 shows no increase, and the first dead letter would raise no alert.
    const { started, ended, letters } = this.#counted;
    for (const saga of source().sagas) {
      started.inc({ saga }, 0);
      for (const outcome of ["completed", "compensated"]) ended.inc({ saga, outcome }, 0);
      for (const [cause, next] of letterKinds) letters.inc({ saga, cause, next }, 0);
    }
  }

  count(state: SagaState, events: readonly SagaEvent[], definition: SagaDefinition | undefined): void {
    const { saga } = state;
    const counted = this.#counted;
    for (const event of events) {
      if (event.type === "started") counted.started.inc({ saga });
      else if (event.type === "letterRaised") counted.letters.inc({ saga, cause: event.cause, next: event.next });
      else if (event.type === "ended") {
        counted.ended.inc({ saga, outcome: event.status });
        counted.duration.observe({ saga, outcome: event.status }, secondsBetween(beganAt(state), event.at));
      } else if (event.type === "stepDone" || event.type === "stepRejected" || event.type === "stepUndone") {
        const node = definition && findStep(definition, event.step);
        if (!node || !("command" in node)) continue;
        const step = pathOf(event.step);
        if (event.type === "stepUndone") {
          counted.undone.inc({ saga, step });
          continue;
        }
        const startedAt = state.tasks.findLast((task) => task.step === event.step)?.startedAt ?? event.at;
        counted.step.observe({ saga, step }, secondsBetween(startedAt, event.at));
        if (event.type === "stepDone") continue;
        counted.rejected.inc({
          saga,
          step,
          code: Object.hasOwn(node.command.rejects, event.code) ? event.code : "other",
        });
      }
    }
  }

  async read(): Promise<void> {
    if (!this.#source) return;
    const { sagas, partitions, warnAfterMs, sendQueues, requests } = this.#source();
    const stored = partitions.map((partition) => partition.sagas);
    const census = await takeCensus(sagas, stored, warnAfterMs);
    const read = this.#read;
    for (const metric of Object.values(read)) metric.reset();
    for (const [saga, counts] of census) {
      for (const status of liveStatuses) read.live.set({ saga, status }, counts[status]);
      read.stalled.set({ saga }, counts.stalled);
    }
    for (const [participant, { inFlight, queued }] of sendQueues) {
      read.inFlight.set({ participant }, inFlight);
      read.queued.set({ participant }, queued);
    }
    for (const { partition, logBacklogBytes, archiveBacklog, mailboxBacklog } of partitions) {
      read.log.set({ partition }, logBacklogBytes);
      read.archive.set({ partition }, archiveBacklog);
      read.mailbox.set({ partition }, mailboxBacklog);
    }
    for (const { name: verb, requests: count, errors } of requests) {
      read.requests.inc({ verb }, count);
      if (verb === "start") for (const code of ["busy", "unavailable"]) read.refused.inc({ verb, code }, 0);
      for (const [code, refused] of errors) read.refused.inc({ verb, code }, refused);
    }
  }
}

/** The clock may have stepped back, or the saga moved to an engine whose clock is behind. */
function secondsBetween(from: number, to: number): number {
  return Math.max(0, to - from) / 1000;
}
