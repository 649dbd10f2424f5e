import pLimit from "p-limit";
import { everyField, hidden, Redactor, redactEvent } from "../core/redaction.js";
import type { Bus } from "../transport/bus.js";
import type { WatchedEvent } from "./follow.js";
import { readRedactor } from "./journal.js";
import { readSensitiveFields } from "./sensitive.js";

const journalsAtOnce = 16;

/**
 * A watcher has not seen the values that later steps copy, so it hides all payloads of a saga that marks any field.
 * What cannot be looked up is hidden too, and is no error, since the reader has moved past these events.
 */
export async function maskWatched(bus: Bus, events: readonly WatchedEvent[]): Promise<WatchedEvent[]> {
  const marks = new Map<string, string[]>();
  for (const saga of new Set(events.map((event) => event.saga))) {
    marks.set(saga, await readSensitiveFields(bus, saga).catch(() => [everyField]));
  }
  const allPayloads = new Redactor([everyField]);
  return pLimit(journalsAtOnce).map(events, async (event) => {
    const fields = marks.get(event.saga) as string[];
    if (fields.length === 0) return event;
    const shown = redactEvent(allPayloads, event);
    if (!("message" in shown)) return shown;
    // A participant in another language, or one that has a value from an earlier step, may have quoted it.
    const redactor = await readRedactor(bus, event.saga, event.id, fields).catch(() => undefined);
    return { ...shown, message: redactor?.text(shown.message) ?? hidden };
  });
}
