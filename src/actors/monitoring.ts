import { messageOf } from "../core/errors.js";
import { eventsIn } from "../persistence/journal.js";
import type { EngineReading, PartitionReading } from "../telemetry/engine-metrics.js";
import type { Monitor } from "../telemetry/monitor.js";
import { recordedCaller, writeSpans } from "../telemetry/saga-spans.js";
import type { Tally } from "../telemetry/tally.js";
import type { Bus } from "../transport/bus.js";
import type { Ownership } from "./cluster/ownership.js";
import type { EngineContext, Observer } from "./context.js";

interface Watched {
  readonly context: EngineContext;
  readonly ownership: Ownership;
  readonly tallies: readonly Tally[];
  readonly stopping: boolean;
}

/** Lets a monitor read an engine, and returns the observer that feeds its counters. */
export function watchEngine(monitor: Monitor, engine: Watched): Observer {
  const { bus, definitions } = engine.context;
  monitor.require("the engine", bus, () => {
    if (engine.stopping) return "is stopping";
    return engine.ownership.ready ? undefined : "has not opened all of its partitions";
  });
  monitor.engine.watch(() => readingOf(engine));
  return (state, events) => monitor.engine.count(state, events, definitions.rulesFor(state).definition);
}

/** Writes a saga's spans when it ends, if it is traced. */
export function traceSagas({ logger }: Bus): Observer {
  return (state, events, stored) => {
    const caller = state.end && events.at(-1)?.type === "ended" ? recordedCaller(state) : undefined;
    try {
      if (caller) writeSpans(state, caller, eventsIn(stored.journal));
    } catch (error) {
      logger.warn({ saga: state.saga, id: state.id, error: messageOf(error) }, "a saga's spans could not be written");
    }
  };
}

function readingOf({ context, ownership, tallies }: Watched): EngineReading {
  const partitions: PartitionReading[] = [];
  for (const [number, { store, partition }] of ownership.owned) {
    if (!partition) continue;
    partitions.push({
      partition: number,
      sagas: store.entries.values(),
      logBacklogBytes: store.log.queuedBytes,
      archiveBacklog: store.archive.backlog,
      mailboxBacklog: partition.sagas.backlog,
    });
  }
  const { definitions, warnAfterMs, sendQueues } = context;
  const sagas = definitions.all.map(({ name }) => name);
  return { sagas, warnAfterMs, partitions, sendQueues: sendQueues.byParticipant, requests: tallies };
}
