// Stuck sagas as events.
import type { Payload } from "../../core/payload.js";
import type { DeadLetter } from "../../core/protocol.js";
import { unpackStuck } from "../../persistence/archive/stuck.js";
import type { Bus } from "../../transport/bus.js";
import type { Stored } from "../../transport/jetstream/api.js";
import { anySaga, type Envelope, eventFormat } from "../event-type.js";

export function stuckIn(bus: Bus, message: Stored, saga: string): Envelope[] {
  const letter = unpackStuck(bus, message);
  return letter && (saga === anySaga || letter.saga === saga) ? [stuckEnvelope(letter)] : [];
}

/** A letter may be stored twice. Its id is the event's id, so the barrier knows the second for a repeat. */
export function stuckEnvelope(letter: DeadLetter): Envelope {
  const { letterId: eventId, id: correlationId, saga: source } = letter;
  const at = Math.floor(letter.at);
  return {
    format: eventFormat,
    eventId,
    type: "stuck",
    source,
    correlationId,
    hops: 0,
    at,
    data: letter as unknown as Payload,
  };
}
