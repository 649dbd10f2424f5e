// A subscription's place in its stream, and the ways in which a stream can turn out not to contain it.

import type { Bus } from "../../transport/bus.js";
import { readMessage } from "../../transport/jetstream/checked-reads.js";
import type { StreamInfo } from "../../transport/jetstream/streams.js";
import { firstAfter, streamIdOf } from "../streams/streams.js";

export interface StreamPosition {
  readonly streamId: string;
  /** Each event up to here has had its effect, has failed, or was reported as lost. */
  readonly seq: number;
  /** The last message that was read, and when the broker stored it. After a restore, sequences repeat and times do not. */
  readonly seen?: { readonly seq: number; readonly at: number };
  /** When the subscription was made. Absent if an earlier release made it. */
  readonly madeAt?: number;
  /** When a loss was last found. */
  readonly lostAt?: number;
  /** The dead letter that stops the subscription until a person discards it. */
  readonly stop?: { readonly letterId: string; readonly message: string };
}

export interface Loss {
  readonly what: string;
  /** Where the subscription goes on. */
  readonly seq: number;
}

/** The last sequence that a stream no longer has at its start. */
export function droppedBy({ state }: StreamInfo): number {
  return Math.max(0, state.first_seq - 1);
}

/** Finds out whether the stream is still the one that was read, with all that was read. */
export async function findRewrite(bus: Bus, position: StreamPosition, info: StreamInfo): Promise<Loss | undefined> {
  const { name } = info.config;
  const { seq, seen } = position;
  const { first_seq, last_seq, last_ts } = info.state;
  let what: string | undefined;
  if (streamIdOf(info) !== position.streamId) what = `${name} was deleted and made again`;
  else if (last_seq < seq) what = `${name} has gone back from message ${seq} to ${last_seq}`;
  else if (seen && seen.seq >= first_seq) {
    const same = seen.seq === last_seq && Date.parse(last_ts) === seen.at;
    const at = same ? seen.at : (await readMessage(bus, name, { seq: seen.seq }))?.at;
    if (at !== undefined && at !== seen.at) what = `${name} has gone back to before message ${seen.seq}`;
  }
  // What was stored up to the last message read is history that both have in common.
  return what === undefined ? undefined : { what, seq: (await firstAfter(bus, info, seen?.at ?? 0)) - 1 };
}

/** The loss that a stream has at a sequence which no replica gives. */
export async function gapAt(bus: Bus, { config, state }: StreamInfo, seq: number): Promise<Loss> {
  const next = await readMessage(bus, config.name, { seq: seq + 1, next_by_subj: ">" });
  const last = next ? next.seq - 1 : state.last_seq;
  return { what: `${config.name} has lost messages ${seq} to ${last}`, seq: last };
}
