// A saga's journal as bytes: its decisions one after another, each `[at, ...events]`, each event `[type, ...fields]`.
import type { EventBody, SagaEvent } from "../core/events.js";
import { replay } from "../core/evolve.js";
import { splitSagaKey } from "../core/names.js";
import type { SagaState } from "../core/state.js";
import { msgpack, packChecked } from "../transport/codec.js";
import { StorageFault } from "../transport/jetstream/api.js";

type Layouts = { [Event in EventBody as Event["type"]]: readonly Exclude<keyof Event, "type">[] };

/** Stored format: a type's number is its place here, and a field's is its place in the list. Only ever append. */
const layouts: Layouts = {
  started: ["version", "fingerprint", "runId", "input", "ref", "trace", "limitMs", "sent", "parsing"],
  stepStarted: ["step", "kind", "limitMs", "command", "input", "keys", "parsing"],
  stepSkipped: ["step"],
  stepDeferred: ["step"],
  stepDone: ["step", "output", "parsing"],
  stepRejected: ["step", "code", "data", "parsing"],
  stepFenced: ["step"],
  stepExposed: ["step", "data"],
  attemptFailed: ["step", "attempt", "message", "reasonCode"],
  settleStarted: ["step", "code", "limitMs"],
  compensationStarted: ["step", "code", "data"],
  undoStarted: ["step", "limitMs"],
  stepUndone: ["step"],
  stepStuck: ["step", "cause", "message", "reasonCode"],
  stepRetried: ["step"],
  halted: ["step", "cause", "message", "reasonCode"],
  resumed: [],
  signalled: ["step", "signalId", "data", "parsing"],
  intervened: ["action", "by", "reason", "step", "requestId", "verdict", "result", "why"],
  letterRaised: ["step", "cause", "next", "message", "reasonCode"],
  letterSent: ["letterId"],
  ended: ["status", "output"],
  stepExtended: ["step", "limitMs"],
  erased: ["by", "reason"],
  migrated: ["version", "fingerprint", "deadlineAt", "by", "reason"],
};

const types = Object.keys(layouts) as EventBody["type"][];
const fieldLists: (readonly string[])[] = Object.values(layouts);
const numbers = new Map(types.map((type, number) => [type, number]));
/** In these fields nil is a value. Such a field is absent only when the event ends before it. */
const payloads = new Set(["input", "output", "data", "sent"]);

export function packDecision(events: readonly SagaEvent[]): Buffer {
  const decision: unknown[] = Array(events.length + 1);
  decision[0] = events[0]?.at;
  for (let index = 0; index < events.length; index++) decision[index + 1] = tupleOf(events[index] as SagaEvent);
  return packChecked(decision);
}

function tupleOf(event: SagaEvent): unknown[] {
  const number = numbers.get(event.type) as number;
  const fields = fieldLists[number] as (keyof SagaEvent)[];
  let length = fields.length;
  while (length > 0 && event[fields[length - 1] as keyof SagaEvent] === undefined) length--;
  const tuple: unknown[] = Array(length + 1);
  tuple[0] = number;
  for (let index = 0; index < length; index++) tuple[index + 1] = event[fields[index] as keyof SagaEvent];
  return tuple;
}

/** In memory a journal is a string with one character per byte, which costs a fraction of a Buffer's overhead. */
export type PackedJournal = string;

export function journalBytes(journal: PackedJournal): Buffer {
  return Buffer.from(journal, "latin1");
}

export function unpackDecisions(journal: PackedJournal): SagaEvent[][] {
  if (journal === "") return [];
  const decisions = msgpack.unpackMultiple(journalBytes(journal)) as [number, ...[number, ...unknown[]][]][];
  return decisions.map(([at, ...tuples]) => tuples.map((tuple) => unpackEvent(at, tuple)));
}

function unpackEvent(at: number, [number, ...values]: [number, ...unknown[]]): SagaEvent {
  const type = types[number];
  if (!type || values.length > layouts[type].length) {
    throw new StorageFault(`a journal holds an event (${type ?? number}) that this release of Skald cannot read`);
  }
  const event: Record<string, unknown> = { type, at };
  values.forEach((value, index) => {
    const field = layouts[type][index] as string;
    if (value !== null || payloads.has(field)) event[field] = value;
  });
  return event as SagaEvent;
}

export function eventsIn(journal: PackedJournal): SagaEvent[] {
  return unpackDecisions(journal).flat();
}

export function stateIn({ key, journal }: { key: string; journal: PackedJournal }): SagaState {
  const { saga, id } = splitSagaKey(key);
  return replay(saga, id, eventsIn(journal));
}
