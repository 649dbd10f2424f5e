// What engines share across partitions: the quotas of limited commands, and the tickets of sagas that queue by key.

import { createHash } from "node:crypto";
import pLimit from "p-limit";
import type { KeyQueue } from "../core/key-queue.js";
import type { Account } from "../core/permits.js";
import type { SagaState } from "../core/state.js";
import type { Bus } from "../transport/bus.js";
import { decode, encode } from "../transport/codec.js";
import { manage, replaceOnSubject, requireFormat, type Stored, storeIfLast } from "../transport/jetstream/api.js";
import { readMessage, readSubjects, walkStream } from "../transport/jetstream/checked-reads.js";
import { findStream } from "../transport/jetstream/streams.js";
import { streamName } from "./namespace.js";
import { readRecord } from "./stored-message.js";

const flowFormat = 1;

/** The server can neither delete nor replace a message that fails its checksum. */
export function readFlowRecord(bus: Bus, subject: string): Promise<Stored | undefined> {
  const stream = streamName(bus, "flow");
  return readRecord(bus, stream, subject, { advice: `delete ${stream}, and restart an engine` });
}

export async function readAccounts(bus: Bus, subject: string): Promise<{ seq: number; accounts: Account[] }> {
  const stored = await readFlowRecord(bus, subject);
  if (!stored) return { seq: 0, accounts: [] };
  const { format, accounts } = decode(stored.data);
  requireFormat(format, flowFormat, `the quota ${subject}`);
  return { seq: stored.seq, accounts: accounts as Account[] };
}

/** Returns false if another engine has written since `after`. */
export function writeAccounts(bus: Bus, subject: string, accounts: Account[], after: number): Promise<boolean> {
  return replaceOnSubject(bus, subject, encode({ format: flowFormat, accounts }, "json"), after);
}

/** A saga's place in the line for its key. The order of a line is that of its tickets in the stream. */
export interface Ticket {
  readonly saga: string;
  readonly id: string;
  readonly runId: string;
  /** Tells this run from a later one under the same id, in an answer, which has no `runId`. */
  readonly startedAt: number;
  /** How many may run at once while this saga does. Definitions that share a line may differ in it. */
  readonly concurrency?: number;
}

/** Fit for a subject, whatever the key holds. */
export function lineOf({ name, key }: KeyQueue): string {
  return createHash("sha256").update(`${name} ${key}`).digest("base64url").slice(0, 22);
}

/** Release 0.6.0 stored a second ticket under this suffix for a saga whose first was lost. It is no place in any line. */
const twinSuffix = "~head";

export function ticketOf({ saga, id, runId, startedAt }: SagaState, { concurrency }: KeyQueue): Required<Ticket> {
  return { saga, id, runId, startedAt, concurrency };
}

/** Says whether it is new. A ticket that the run has already keeps its place. One that is still on its way may not land, so that throws. */
export function takeTicket(bus: Bus, line: string, ticket: Ticket): Promise<boolean> {
  const { saga, id, runId, startedAt, concurrency } = ticket;
  const data = encode({ format: flowFormat, saga, id, runId, startedAt, concurrency }, "json");
  return storeIfLast(bus, bus.subjects.ticket(line, runId), data, 0);
}

export async function hasTicket(bus: Bus, line: string, { runId }: Pick<Ticket, "runId">): Promise<boolean> {
  return (await readFlowRecord(bus, bus.subjects.ticket(line, runId))) !== undefined;
}

/** Throws if the line has a damaged ticket, which `firstTickets` passes over. Those in `read` are known to be whole. */
export async function requireWholeLine(bus: Bus, line: string, read: readonly Ticket[]): Promise<void> {
  const whole = new Set(read.map(({ runId }) => bus.subjects.ticket(line, runId)));
  const subjects = await readSubjects(bus, streamName(bus, "flow"), bus.subjects.ticket(line, "*"));
  await pLimit(16).map(subjects, (subject) => (whole.has(subject) ? undefined : readFlowRecord(bus, subject)));
}

export async function firstTickets(bus: Bus, line: string, count: number): Promise<Ticket[]> {
  const tickets: Ticket[] = [];
  if (count === 0) return tickets;
  for await (const stored of walkStream(bus, streamName(bus, "flow"), bus.subjects.ticket(line, "*"))) {
    const { format, ...ticket } = decode(stored.data);
    requireFormat(format, flowFormat, `the ticket ${stored.subject}`);
    if (tickets.push(ticket as unknown as Ticket) >= count) break;
  }
  return tickets;
}

/** How many tickets each line has. The stream is made only when a definition needs it. */
export async function countTickets(bus: Bus): Promise<Map<string, number>> {
  const counts = new Map<string, number>();
  const stream = streamName(bus, "flow");
  if (!(await findStream(bus, stream))) return counts;
  for (const subject of await readSubjects(bus, stream, bus.subjects.ticket("*", "*"))) {
    const line = subject.split(".").at(-2) as string;
    if (!line.endsWith(twinSuffix)) counts.set(line, (counts.get(line) ?? 0) + 1);
  }
  return counts;
}

export async function dropTicket(bus: Bus, line: string, { runId }: Ticket): Promise<void> {
  const stored = await readMessage(bus, streamName(bus, "flow"), { last_by_subj: bus.subjects.ticket(line, runId) });
  if (stored) await manage(bus, ({ streams }) => streams.deleteMessage(streamName(bus, "flow"), stored.seq, false));
}
