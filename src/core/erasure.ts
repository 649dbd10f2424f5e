// What is left of an ended saga once its payloads are erased: its steps, their times and their outcomes.
import type { SagaEvent } from "./events.js";

/** Who had a saga erased, why and when. */
export interface Erasure {
  readonly by: string;
  readonly reason: string;
  readonly at: number;
}

const payloadFields = ["input", "output", "data", "sent", "parsing"];

/** Free text goes too, since an error or a person may have quoted a payload. */
export function withoutPayloads(event: SagaEvent): SagaEvent {
  const left: Record<string, unknown> = { ...event };
  for (const field of [...payloadFields, "reason"]) delete left[field];
  if (event.type === "started") left.input = null;
  if ("message" in event) left.message = "erased";
  return left as SagaEvent;
}

export function erasureIn(events: readonly SagaEvent[]): Erasure | undefined {
  const last = events.at(-1);
  return last?.type === "erased" ? { by: last.by, reason: last.reason, at: last.at } : undefined;
}
