// The sagas that have a flow's correlation id as their own. Their commands, ends and letters cause events, and are none.
import { SkaldError } from "../core/errors.js";
import type { SagaEvent } from "../core/events.js";
import type { Bus } from "../transport/bus.js";
import { readJournal } from "./journal.js";
import { readAllMarks } from "./sensitive.js";

export type ClearJournal = readonly SagaEvent[];

export interface FlowSagas {
  /** The sensitive fields of every saga in the catalog, by its name. */
  marks(): ReturnType<typeof readAllMarks>;
  /** Leaves out those that cannot be read. */
  journals(): Promise<ClearJournal[]>;
}

/** Reads each part when it is first asked for, and only once. */
export function flowSagas(bus: Bus, correlationId: string): FlowSagas {
  let marks: ReturnType<typeof readAllMarks> | undefined;
  let journals: Promise<ClearJournal[]> | undefined;
  const sagas: FlowSagas = {
    marks: () => (marks ??= readAllMarks(bus)),
    journals: () => (journals ??= sagas.marks().then((all) => readJournalsWithId(bus, [...all.keys()], correlationId))),
  };
  return sagas;
}

async function readJournalsWithId(bus: Bus, sagas: readonly string[], id: string): Promise<ClearJournal[]> {
  const read = async (saga: string): Promise<ClearJournal[]> => {
    try {
      return [(await readJournal(bus, saga, id, { reveal: true })).events];
    } catch (error) {
      if (!(error instanceof SkaldError)) throw error;
      return [];
    }
  };
  return (await Promise.all(sagas.map(read))).flat();
}

/** The id of a saga's end is its run id, with which its commands' keys and its letters' ids begin. */
export function isCauseAmong(journals: readonly ClearJournal[], causationId: string): boolean {
  return journals.some(([first]) => first?.type === "started" && causationId.startsWith(first.runId));
}
