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

/** Something that may still hold a payload of a saga that was to be erased. */
export interface Remnant {
  /** Each is `*` where it is not known, as for a page that is lost. */
  readonly saga: string;
  readonly id: string;
  /**
   * - `live`: a saga with that ref has not ended, and is as it was.
   * - `archive`: a message of the archive that cannot be deleted, or cannot be read.
   * - `participant`: a participant's rows or notes.
   * - `events`: what handlers have published or started, which Skald cannot tell from other sagas' data.
   * - `retries`: a participant's retry or dead letter of the saga's end, or of a start under its id.
   */
  readonly where: "live" | "archive" | "participant" | "events" | "retries";
  readonly participant?: string;
  readonly message: string;
  /** When it goes by itself, if that is known. */
  readonly until?: number;
}

export interface ErasureReport {
  /** Each with its first erasure, which a repeat does not replace. */
  readonly erased: readonly (Erasure & { readonly saga: string; readonly id: string })[];
  readonly remnants: readonly Remnant[];
  /** Whether there are no remnants. Backups are never reached, and do not count. */
  readonly complete: boolean;
}
