// Events share the barrier's table with commands, whose columns it is named for. This file says how an event fits in.
import type { Command } from "../core/contract.js";
import type { Schema } from "../core/schema.js";
import { bareClaim, type Row } from "../participants/barrier/row.js";
import type { Envelope } from "./event-type.js";

const anything: Schema = { "~standard": { version: 1, vendor: "skald", validate: (value) => ({ value }) } };

/**
 * The row to insert for an event that has none. It names no saga: `id` has the correlation id, and `step` the event's id.
 * Once the event is handled, `markHandled` puts its time in `ended_at`, by which the row is pruned.
 */
export function eventClaim(
  subscription: string,
  key: string,
  namespace: string,
  { correlationId, eventId }: Pick<Envelope, "correlationId" | "eventId">,
  now: number,
): Row {
  return { ...bareClaim(subscription, key, namespace, now), id: correlationId, step: eventId };
}

/** What a barrier would read from a contract. A reaction cannot reject or be undone, and its data is checked beforehand. */
export function reactionTerms(participant: string, name: string): Command {
  return { participant, name, input: anything, output: anything, rejects: {}, undoable: false, encoding: "msgpack" };
}
