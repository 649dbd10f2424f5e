import type { Bus } from "../transport/bus.js";
import { answerSurvey, type FromProcess, processId } from "../transport/survey.js";
import type { EventRegistry } from "./registry.js";
import type { EventReport } from "./service.js";

/** One process's answer to the survey `events`. */
export interface EventsReport extends FromProcess {
  readonly participants: readonly EventReport[];
}

/**
 * Answers `events` for `skald status`. Answers `outbox`, which an engine asks about a saga that it does not know, only if
 * the saga's start is waiting in one of these databases. Returns a function that ends both.
 */
export function answerEventSurveys(
  bus: Bus,
  registries: readonly EventRegistry[],
  report: () => EventReport[],
): () => void {
  const id = processId();
  const stores = [...new Set(registries.map(({ store }) => store))];
  const ends = [
    answerSurvey(bus, "events", (): EventsReport => ({ id, participants: report() })),
    answerSurvey(bus, "outbox", async (start) => {
      const looks = stores.map(({ events }) =>
        events.holdsStart(String(start.saga), String(start.id), bus.subjects.namespace),
      );
      // A database that is away says nothing, and must not answer before one that has the start.
      const found = await Promise.all(looks.map((look) => look.catch(() => false)));
      return found.includes(true) ? { id } : undefined;
    }),
  ];
  return () => {
    for (const end of ends) end();
  };
}
