// Ended sagas as events. The engine publishes nothing for each saga, so they are read from the archive's pages.

import { answerOf } from "../../core/answer.js";
import { splitSagaKey } from "../../core/names.js";
import type { Payload } from "../../core/payload.js";
import type { Answer, Status } from "../../core/protocol.js";
import type { SagaState } from "../../core/state.js";
import { conversionsOf } from "../../core/stored-conversions.js";
import { readPage } from "../../persistence/archive/pages.js";
import { stateIn } from "../../persistence/journal.js";
import { entryFrom, Field } from "../../persistence/log/records.js";
import type { Bus } from "../../transport/bus.js";
import type { Stored } from "../../transport/jetstream/api.js";
import { anySaga, type Envelope, eventFormat } from "../event-type.js";

/** A saga may be archived twice. Its run id is the event's id, so the barrier knows the second for a repeat. */
export async function endedIn(bus: Bus, page: Stored, saga: string, status: Status | undefined): Promise<Envelope[]> {
  return (await readPage(bus, page))
    .filter((record) => saga === anySaga || splitSagaKey(record[Field.key]).saga === saga)
    .map(entryFrom)
    .filter((entry) => entry.status === (status ?? entry.status))
    .map((entry) => endedEnvelope(stateIn(entry), entry.since));
}

export function erasedAtOf({ data }: Envelope): number | undefined {
  return (data as { answer?: Pick<Answer, "erasedAt"> } | null)?.answer?.erasedAt;
}

export function isErasedEnd(envelope: Envelope): boolean {
  return erasedAtOf(envelope) !== undefined;
}

export function endedEnvelope(state: SagaState, at: number): Envelope {
  const conversions = conversionsOf(state);
  const data = {
    answer: answerOf(state),
    input: state.input,
    ...(conversions.length > 0 && { conversions }),
  } as unknown as Payload;
  const { runId: eventId, id: correlationId, saga: source, trace } = state;
  return {
    format: eventFormat,
    eventId,
    type: "ended",
    source,
    correlationId,
    hops: 0,
    at: Math.floor(at),
    data,
    ...(trace && { trace }),
  };
}
