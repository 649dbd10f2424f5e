// The events that participants publish to each other. A saga's own journal events are in events.ts.
import { createHash } from "node:crypto";
import { SkaldError } from "../core/errors.js";
import { checkId, checkName } from "../core/names.js";
import type { Payload } from "../core/payload.js";
import { isSchema, type Schema } from "../core/schema.js";

/** All that an event's publisher and its subscribers have to agree on. */
export interface EventType<Data extends Schema = Schema> {
  readonly name: string;
  readonly data: Data;
  readonly sensitive?: readonly string[];
}

export function isEventType(value: unknown): value is EventType {
  return typeof (value as EventType | undefined)?.name === "string" && isSchema((value as EventType).data);
}

export const eventFormat = 1;
export const defaultMaxHops = 16;

export interface EventInfo {
  /** The same on every delivery. */
  readonly eventId: string;
  readonly type: string;
  /** The participant that published it. */
  readonly source: string;
  /** Shared by all events of one flow, such as an order's id. */
  readonly correlationId: string;
  /** The id of the event, or the key of the command, whose handler published it. */
  readonly causationId?: string;
  /** How many events led up to this one. */
  readonly hops: number;
  readonly at: number;
}

export interface Envelope extends EventInfo {
  readonly format: typeof eventFormat;
  readonly data: Payload;
  /** The span that published it, in the form that a journal keeps. */
  readonly trace?: string;
  /** Its type's marks, so that operators' tools need no module to hide those fields. */
  readonly sensitive?: readonly string[];
}

/** Checks the shape of an event. Its data is checked against each subscriber's schema later. */
export function readEnvelope(body: Record<string, unknown>): Envelope {
  const { format, causationId, hops = 0, at, data = null, trace, sensitive } = body;
  if (format !== eventFormat) {
    const found = typeof format === "number" ? `format ${format}` : "no format";
    throw new SkaldError("invalid", `the event has ${found}, and this release of Skald reads format ${eventFormat}`);
  }
  if (!Number.isSafeInteger(hops) || (hops as number) < 0) {
    throw new SkaldError("invalid", "hops must be a whole number from 0");
  }
  if (!Number.isInteger(at) || !((at as number) > 0 && (at as number) <= 1e15)) {
    throw new SkaldError("invalid", "at must be a time in whole milliseconds since 1970");
  }
  return {
    format,
    eventId: checkId(body.eventId, "eventId"),
    type: checkName(body.type, "type"),
    source: checkName(body.source, "source"),
    correlationId: checkId(body.correlationId, "correlationId"),
    causationId: causationId === undefined || causationId === null ? undefined : checkId(causationId, "causationId"),
    hops: hops as number,
    at: at as number,
    data: data as Payload,
    ...(typeof trace === "string" && { trace }),
    ...(Array.isArray(sensitive) && { sensitive: sensitive.map(String) }),
  };
}

/** What a delivery is about: an event's name, `ended.<saga>`, `stuck.<saga>` or `start.<saga>`. A name holds no dot. */
export type Topic = string;

export const endedTopic = (saga: string): Topic => `ended.${saga}`;
export const stuckTopic = (saga: string): Topic => `stuck.${saga}`;
export const startTopic = (saga: string): Topic => `start.${saga}`;

/** In the place of a saga's name. */
export const anySaga = "*";

/** The topics under which a saga's end, or its getting stuck, is heard. */
export const endedTopics = (saga: string): Topic[] => [saga, anySaga].map(endedTopic);
export const stuckTopics = (saga: string): Topic[] => [saga, anySaga].map(stuckTopic);

export const isEndedTopic = (topic: Topic): boolean => topic.startsWith(endedTopic(""));

/** The saga, or `anySaga`, of a topic whose events come from an engine. */
export function sagaIn(topic: Topic): string | undefined {
  return /^(?:ended|stuck)\.(.+)/.exec(topic)?.[1];
}

export type EventLetterCause =
  "failed" | "invalid" | "hopLimit" | "tooOld" | "refused" | "missed" | "lost" | "unsendable";

/** Letters with these causes report what is gone, and hold nothing to try again. */
export function isOnlyDiscarded(cause: EventLetterCause): boolean {
  return cause === "missed" || cause === "lost";
}

/** Something that one participant could not handle or send, kept until a person retries or discards it. */
export interface EventLetter {
  /** The same each time that this participant gives up on this event. */
  readonly letterId: string;
  readonly participant: string;
  readonly topic: Topic;
  /** Absent if the event could not be read. */
  readonly eventId?: string;
  readonly correlationId?: string;
  readonly cause: EventLetterCause;
  readonly message: string;
  readonly attempts: number;
  readonly at: number;
}

const firstPauseMs = 100;
const maxPauseMs = 60_000;

/** The pause after an event's nth failed attempt. */
export function eventPauseMs(attempt: number): number {
  return Math.min(firstPauseMs * 2 ** (attempt - 1), maxPauseMs);
}

/** How many attempts fill a time. They are counted, so that the subscriber's own downtime uses none of them up. */
export function attemptsWithin(forMs: number): number {
  let attempts = 1;
  let leftMs = forMs;
  while (leftMs > 0 && eventPauseMs(attempts) < maxPauseMs) leftMs -= eventPauseMs(attempts++);
  return attempts + Math.max(0, Math.ceil(leftMs / maxPauseMs));
}

export function digest(...parts: (string | Uint8Array)[]): string {
  const hash = createHash("sha256");
  for (const part of parts) hash.update(part).update("\n");
  return hash.digest("hex").slice(0, 32);
}
