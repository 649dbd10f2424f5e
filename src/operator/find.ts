// Finds a saga by what a person has typed or pasted.
import { SkaldError } from "../core/errors.js";
import { splitSagaKey } from "../core/names.js";
import type { Bus } from "../transport/bus.js";
import { readJournal } from "./journal.js";
import { readDefinitions } from "./stored.js";

export interface SagaName {
  readonly saga: string;
  readonly id: string;
}

/** The sagas that the text names, as an id or as `saga/id`. An id may hold spaces and slashes, so each reading is tried. */
export async function findSagas(bus: Bus, typed: string): Promise<SagaName[]> {
  const names = [...new Set([...(await readDefinitions(bus)).values()].map(({ saga }) => saga))];
  const readings = [...new Set([typed, typed.trim()])].flatMap((text) => [
    ...names.map((saga) => ({ saga, id: text })),
    ...(text.includes("/") ? [splitSagaKey(text)] : []),
  ]);
  const found = await Promise.all(readings.map((reading) => exists(bus, reading)));
  return readings.filter((_, index) => found[index]);
}

async function exists(bus: Bus, { saga, id }: SagaName): Promise<boolean> {
  try {
    await readJournal(bus, saga, id);
    return true;
  } catch (error) {
    if (error instanceof SkaldError && (error.code === "notFound" || error.code === "invalid")) return false;
    throw error;
  }
}
