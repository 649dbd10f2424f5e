import { replay } from "../../core/evolve.js";
import { splitSagaKey } from "../../core/names.js";
import type { Phase } from "../../core/state.js";
import { eventsIn } from "../../persistence/journal.js";
import type { StoredSaga } from "../../persistence/log/records.js";

/** What one run's journal says of its commands. */
export interface Run {
  /** Empty if the journal cannot be read. */
  readonly runId: string;
  readonly status: string;
  readonly startedAt: number;
  readonly endedAt?: number;
  /** A run can be read twice, from its log and from the archive. The longer journal is the later one. */
  readonly length: number;
  /** Whether it already shows as lost, or was abandoned. */
  readonly givenUp: boolean;
  readonly steps: readonly RunStep[];
}

export interface RunStep {
  readonly step: string;
  readonly command: string;
  readonly key: string;
  readonly phase: Phase;
  readonly wasDone: boolean;
  /** Whether an operator gave its verdict, which no row records. */
  readonly byHand: boolean;
}

export function runOf({ key, journal, status, startedAt, since, ended }: StoredSaga): Run {
  const known = { status, startedAt, endedAt: ended ? since : undefined, length: journal.length };
  const abandoned = status === "abandoned";
  try {
    const { saga, id } = splitSagaKey(key);
    const events = eventsIn(journal);
    const { runId, tasks, halt } = replay(saga, id, events);
    const done = new Set(events.flatMap((event) => (event.type === "stepDone" ? event.step : [])));
    const resolved = new Set(
      events.map((event) => (event.type === "intervened" && event.action === "resolve" ? event.step : undefined)),
    );
    const steps = tasks.flatMap(({ step, command, key, phase }) =>
      command ? { step, command, key, phase, wasDone: done.has(step), byHand: resolved.has(step) } : [],
    );
    return { ...known, runId, givenUp: abandoned || halt?.cause === "lost", steps };
  } catch {
    return { ...known, runId: "", givenUp: abandoned, steps: [] };
  }
}
