import type { Attempts } from "../actors/delivery/command-delivery.js";
import type { Inspection } from "../actors/saga/saga-requests.js";
import { SkaldError } from "../core/errors.js";
import type { SagaEvent } from "../core/events.js";
import { queueIn } from "../core/key-queue.js";
import { checkId, checkName, sagaKey } from "../core/names.js";
import type { Answer } from "../core/protocol.js";
import { everyField, learnEvent, Redactor, redactEvent } from "../core/redaction.js";
import { lineOf } from "../persistence/flow.js";
import { eventsIn } from "../persistence/journal.js";
import { readableDecisions } from "../persistence/lost-sagas.js";
import type { Bus } from "../transport/bus.js";
import { ask } from "../transport/wire.js";
import { type RevealOptions, readSensitiveFields } from "./sensitive.js";
import { findStored } from "./stored.js";

export interface Journal {
  readonly saga: string;
  readonly id: string;
  readonly events: readonly SagaEvent[];
  /** Only an engine counts attempts. */
  readonly attempts: readonly Attempts[];
  /** Absent if no engine answered, and the journal was read from the streams. */
  readonly engine?: string;
  /** Present if sensitive fields have been hidden. */
  readonly masked?: true;
  /** The line of its queue, for when the events hide the key that names it. */
  readonly line?: string;
}

const inspectTimeoutMs = 3000;

/** One saga's whole journal, from its engine or else from the streams. */
export async function readJournal(
  bus: Bus,
  saga: string,
  id: string,
  { reveal }: RevealOptions = {},
): Promise<Journal> {
  const journal = await readClearJournal(bus, saga, id);
  const versions = journal.events.flatMap((event) => ("version" in event ? event.version : []));
  const fields = reveal ? [] : await readSensitiveFields(bus, saga, versions);
  if (fields.length === 0) return journal;
  const redactor = redactorOf(journal, fields);
  const events = journal.events.map((event) => redactEvent(redactor, event));
  const attempts = journal.attempts.map((each) => ({
    ...each,
    lastError: each.lastError && redactor.text(each.lastError),
  }));
  const [line] = journal.events.flatMap((event) => queueIn(event) ?? []).map(lineOf);
  return { ...journal, events, attempts, line, ...(redactor.hasHidden && { masked: true }) };
}

/** An answer as an operator sees it. The request has been carried out, so what cannot be looked up is hidden, and is no error. */
export async function maskAnswer<Shown extends Answer<unknown>>(bus: Bus, answer: Shown): Promise<Shown> {
  const { saga, id, output, failure, exposed } = answer;
  if (output === undefined && failure?.data === undefined && !exposed) return answer;
  let redactor: Redactor;
  try {
    const fields = await readSensitiveFields(bus, saga, [answer.version]);
    if (fields.length === 0) return answer;
    redactor = await readRedactor(bus, saga, id, fields);
  } catch {
    redactor = new Redactor([everyField]);
  }
  return {
    ...answer,
    output: redactor.payload(output),
    failure: failure && { ...failure, data: redactor.payload(failure.data) },
    exposed:
      exposed && Object.fromEntries(Object.entries(exposed).map(([step, data]) => [step, redactor.payload(data)])),
  };
}

/** Knows all the values of a saga's sensitive fields so far. */
export async function readRedactor(bus: Bus, saga: string, id: string, fields: readonly string[]): Promise<Redactor> {
  return redactorOf(await readClearJournal(bus, saga, id), fields);
}

function redactorOf({ events }: Journal, fields: readonly string[]): Redactor {
  const redactor = new Redactor(fields);
  for (const event of events) learnEvent(redactor, event);
  return redactor;
}

async function readClearJournal(bus: Bus, saga: string, id: string): Promise<Journal> {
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
