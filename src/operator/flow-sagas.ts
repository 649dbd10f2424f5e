// The sagas that have a flow's correlation id as their own. Their commands, ends and letters cause events, and are none.
import { SkaldError } from "../core/errors.js";
import type { SagaEvent } from "../core/events.js";
import type { Bus } from "../transport/bus.js";
import { readJournal } from "./journal.js";

export type ClearJournal = readonly SagaEvent[];

/** Leaves out those that cannot be read. */
export async function readJournalsWithId(bus: Bus, sagas: readonly string[], id: string): Promise<ClearJournal[]> {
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
