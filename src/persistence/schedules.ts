// Each schedule's state, as one message in the catalog. It holds no payload: a tick's input is made when it is started.

import { type ScheduleState, withStarted } from "../core/schedule-state.js";
import type { Bus } from "../transport/bus.js";
import { encode } from "../transport/codec.js";
import { Code, hasCode, replaceOnSubject } from "../transport/jetstream/api.js";
import { readSubjects } from "../transport/jetstream/checked-reads.js";
import { streamName } from "./namespace.js";
import { fieldsOf, type RecordOptions, readRecord } from "./stored-message.js";

const scheduleFormat = 1;

export interface StoredSchedule {
  /** 0 if nothing is stored. */
  readonly seq: number;
  readonly state: ScheduleState | undefined;
}

function subjectOf(bus: Bus, name: string): string {
  return bus.subjects.catalog(`schedule.${name}`);
}

export async function readSchedule(bus: Bus, name: string, options?: RecordOptions): Promise<StoredSchedule> {
  const stored = await readRecord(bus, streamName(bus, "catalog"), subjectOf(bus, name), options);
  const fields = stored && fieldsOf(stored.data, scheduleFormat, `the state of schedule ${name}`);
  return { seq: stored?.seq ?? 0, state: fields?.terms ? (fields as unknown as ScheduleState) : undefined };
}

/** Returns what it has stored, or nothing if another engine has written since the sequence `after`. */
export async function writeSchedule(bus: Bus, state: ScheduleState, after: number): Promise<ScheduleState | undefined> {
  const written = { ...state, writtenAt: Math.max(state.writtenAt + 1, Date.now()) };
  const data = encode({ format: scheduleFormat, ...written }, "json");
  const subject = subjectOf(bus, state.terms.name);
  return (await replaceOnSubject(bus, subject, data, after)) ? written : undefined;
}

/** Applies a change to whatever is stored, if anything is. */
export async function changeSchedule(
  bus: Bus,
  name: string,
  change: (state: ScheduleState) => ScheduleState,
): Promise<void> {
  for (;;) {
    // A damaged state is left to the schedule's keeper, like one that is gone.
    const { seq, state } = await readSchedule(bus, name, { rewrites: true });
    const changed = state && change(state);
    if (!changed || changed === state || (await writeSchedule(bus, changed, seq))) return;
  }
}

/** A schedule's saga is archived only after this. Otherwise its id could expire while it still counts as `starting`. */
export function recordStarted(bus: Bus, name: string, id: string): Promise<void> {
  return changeSchedule(bus, name, (state) => withStarted(state, id)).catch((error) => {
    if (!hasCode(error, Code.noStream)) throw error;
  });
}

export async function readScheduleNames(bus: Bus): Promise<string[]> {
  try {
    const subjects = await readSubjects(bus, streamName(bus, "catalog"), subjectOf(bus, "*"));
    return subjects.map((subject) => subject.slice(subjectOf(bus, "").length)).sort();
  } catch (error) {
    if (hasCode(error, Code.noStream)) return [];
    throw error;
  }
}
