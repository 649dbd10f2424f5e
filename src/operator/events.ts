// What operators see of events. All of it is read from the streams, so no participant or engine need be running.

import { type Envelope, type EventLetter, startTopic, type Topic } from "../choreography/event-type.js";
import type { FlowGraph } from "../choreography/flow.js";
import { readFlows } from "../choreography/streams/flows.js";
import { type LetterAction, readLetterActions } from "../choreography/streams/letter-actions.js";
import { envelopeIn, readEventLetters, readRetries, type StoredEventLetter } from "../choreography/streams/letters.js";
import { decryptEvent, typeOf } from "../choreography/streams/stored-events.js";
import { readEventStream } from "../choreography/streams/streams.js";
import { SkaldError } from "../core/errors.js";
import { getOrMake } from "../core/memo.js";
import { checkId } from "../core/names.js";
import type { Bus } from "../transport/bus.js";
import { decode, encodingOf } from "../transport/codec.js";
import { type FlowSagas, flowSagas, isCauseAmong } from "./flow-sagas.js";
import { maskFlow } from "./mask-flow.js";
import { type ChartPart, label } from "./mermaid.js";
import type { RevealOptions } from "./sensitive.js";
import { reread } from "./stored.js";

export interface TimelineEvent extends Omit<Envelope, "format"> {
  /** How many of its causes are above it. */
  readonly depth: number;
}

export interface EventTimeline {
  readonly correlationId: string;
  /** Each once, and under the event that caused it, whatever the publishers' clocks say. */
  readonly events: readonly TimelineEvent[];
  readonly retrying: readonly { readonly participant: string; readonly topic: Topic; readonly eventId?: string }[];
  readonly letters: readonly EventLetter[];
  readonly actions: readonly LetterAction[];
  /** The types of the events whose cause is neither an event nor a saga with this id. Absent if there are none. */
  readonly orphans?: readonly string[];
  /** Present if sensitive fields have been hidden. */
  readonly masked?: true;
}

export async function readEventTimeline(bus: Bus, id: string, { reveal }: RevealOptions = {}): Promise<EventTimeline> {
  const correlationId = checkId(id, "the correlation id");
  const [found, stored, retrying, acted] = await Promise.all([
    reread(() => eventsOf(bus, correlationId)),
    listEventLetters(bus),
    reread(() => retriesOf(bus, correlationId)),
    listLetterActions(bus),
  ]);
  const letters = stored.map(({ letter }) => letter).filter((letter) => letter.correlationId === correlationId);
  const actions = acted.filter(({ letter }) => letter.correlationId === correlationId).reverse();
  if (found.size + letters.length + actions.length + retrying.length === 0) {
    const problem = `no stored event has the correlation id ${JSON.stringify(id)}; for a saga, give its name and its id`;
    throw new SkaldError("notFound", problem);
  }
  const events = inCausalOrder(found);
  const sagas = flowSagas(bus, correlationId);
  const orphans = await orphansAmong(sagas, events);
  const timeline = { correlationId, events, retrying, letters, actions, ...(orphans.length > 0 && { orphans }) };
  return reveal ? timeline : { ...timeline, ...(await maskFlow(sagas, timeline)) };
}

async function eventsOf(bus: Bus, correlationId: string): Promise<Map<string, Envelope>> {
  const found = new Map<string, Envelope>();
  const idBytes = Buffer.from(correlationId);
  for await (const stored of readEventStream(bus, "events")) {
    const data = decryptEvent(bus, typeOf(stored), stored.data);
    // Most events are another flow's, and need no decoding. JSON may have escaped the id.
    if (encodingOf(data) === "msgpack" && !data.includes(idBytes)) continue;
    const envelope = envelopeIn(data);
    if (envelope?.correlationId === correlationId) found.set(envelope.eventId, envelope);
  }
  return found;
}

async function retriesOf(bus: Bus, correlationId: string): Promise<EventTimeline["retrying"]> {
  const found = [];
  for await (const { participant, topic, body } of readRetries(bus)) {
    const envelope = envelopeIn(body);
    const id = topic.startsWith(startTopic("")) ? decode(body).id : envelope?.correlationId;
    if (id === correlationId) found.push({ participant, topic, eventId: envelope?.eventId });
  }
  return found;
}

function inCausalOrder(found: ReadonlyMap<string, Envelope>): TimelineEvent[] {
  const effects = new Map<string | undefined, Envelope[]>();
  for (const envelope of found.values()) {
    const cause = found.get(envelope.causationId ?? "");
    // A cause has fewer hops than its effect, which rules out a ring of forged ids.
    const parent = cause && cause.hops < envelope.hops ? cause.eventId : undefined;
    getOrMake(effects, parent, () => []).push(envelope);
  }
  const under = (parent: string | undefined, depth: number): TimelineEvent[] =>
    (effects.get(parent) ?? [])
      .sort((a, b) => a.at - b.at)
      .flatMap(({ format: _, ...event }) => [{ ...event, depth }, ...under(event.eventId, depth + 1)]);
  return under(undefined, 0);
}

/** A saga's end or its getting stuck is one hop before the events that its subscribers publish, and is in no stream of events. */
async function orphansAmong(sagas: FlowSagas, events: readonly TimelineEvent[]): Promise<string[]> {
  const roots = events.filter(({ depth, hops }) => depth === 0 && hops > 0);
  const journals = roots.some(({ hops }) => hops === 1) ? await sagas.journals() : [];
  const orphans = roots.filter(({ causationId = "" }) => !isCauseAmong(journals, causationId));
  return [...new Set(orphans.map(({ type }) => type))];
}

/** Oldest first. A letter is open for as long as it exists. */
export function listEventLetters(bus: Bus, participant?: string): Promise<StoredEventLetter[]> {
  return reread(async () => {
    const letters = [];
    for await (const stored of readEventLetters(bus)) {
      if ((participant ?? stored.letter.participant) === stored.letter.participant) letters.push(stored);
    }
    return letters;
  });
}

/** Newest first. */
export function listLetterActions(bus: Bus, participant?: string): Promise<LetterAction[]> {
  return reread(async () => {
    const actions = [];
    for await (const action of readLetterActions(bus, participant)) actions.push(action);
    return actions.reverse();
  });
}

/** Where only participants have run, no engine's streams exist. */
export function orNoLetters<Letter>(bus: Bus, ofSagas: Promise<Letter[]>): Promise<Letter[]> {
  return ofSagas.catch(async (error) => {
    if (error.code !== "notFound" || (await readFlows(bus)).length === 0) throw error;
    return [];
  });
}

/** Adds the letters of events to those of sagas. */
export async function withEventLetters<Letter>(
  bus: Bus,
  participant: string | undefined,
  listSagaLetters: () => Promise<Letter[]>,
): Promise<[Letter[], (EventLetter & { state: "open" })[]]> {
  const ofSagas = await orNoLetters(bus, listSagaLetters());
  return [ofSagas, (await listEventLetters(bus, participant)).map(({ letter }) => ({ ...letter, state: "open" }))];
}

const shapes = { event: ["([", "])"], handler: ["[", "]"], saga: ["[[", "]]"] } as const;

export function flowChart({ nodes, edges, cycles }: FlowGraph): ChartPart {
  return (prefix) => {
    const names = new Map(nodes.map(({ id }, index) => [id, `${prefix}${index}`]));
    return [
      ...nodes.map(({ id, kind, label: text }) => `${names.get(id)}${shapes[kind].join(label(text))}`),
      ...edges.map(([from, to]) => `${names.get(from)} --> ${names.get(to)}`),
      ...[...new Set(cycles.flat())].map((id) => `class ${names.get(id)} bad`),
    ];
  };
}

export function cycleLines({ nodes, cycles }: FlowGraph): string[] {
  const labels = new Map(nodes.map((node) => [node.id, node.label]));
  return cycles.map((cycle) => [...cycle, ...cycle.slice(0, 1)].map((id) => labels.get(id)).join(" -> "));
}
