import type { Attempts } from "../actors/delivery/command-delivery.js";
import type { Inspection } from "../actors/saga/saga-requests.js";
import { SkaldError } from "../core/errors.js";
import type { SagaEvent } from "../core/events.js";
import { checkId, checkName, sagaKey } from "../core/names.js";
import { eventsIn } from "../persistence/journal.js";
import { readableDecisions } from "../persistence/lost-sagas.js";
import type { Bus } from "../transport/bus.js";
import { ask } from "../transport/wire.js";
import { findStored } from "./stored.js";

export interface Journal {
  readonly saga: string;
  readonly id: string;
  readonly events: readonly SagaEvent[];
  /** Only an engine counts attempts. */
  readonly attempts: readonly Attempts[];
  /** Absent if no engine answered, and the journal was read from the streams. */
  readonly engine?: string;
}

const inspectTimeoutMs = 3000;

/** One saga's whole journal, from its engine or else from the streams. */
export async function readJournal(bus: Bus, saga: string, id: string): Promise<Journal> {
  const key = sagaKey(checkName(saga, "the saga's name"), checkId(id));
  try {
    return await inspect(bus, saga, id);
  } catch (error) {
    if (!(error instanceof SkaldError && (error.retryable || error.code === "tooLarge"))) throw error;
  }
  const entry = await findStored(bus, key);
  if (!entry) throw new SkaldError("notFound", `there is no saga ${key}`);
  return { saga, id, events: entry.ended ? eventsIn(entry.journal) : readableDecisions(entry).flat(), attempts: [] };
}

async function inspect(bus: Bus, saga: string, id: string): Promise<Journal> {
  const subject = bus.subjects.request("admin.inspect", saga);
  let events: SagaEvent[] = [];
  for (;;) {
    const page = await ask<Inspection>(bus, subject, { id, from: events.length }, inspectTimeoutMs);
    events = events.concat(page.events);
    if (events.length >= page.eventCount) return { saga, id, events, attempts: page.attempts, engine: page.engine };
  }
}
