// What engines share across partitions: the quotas of limited commands, and the tickets of sagas that queue by key.

import { createHash } from "node:crypto";
import type { KeyQueue } from "../core/key-queue.js";
import type { Account } from "../core/permits.js";
import type { Bus } from "../transport/bus.js";
import { decode, encode } from "../transport/codec.js";
import { manage, replaceOnSubject, requireFormat, store } from "../transport/jetstream/api.js";
import { readMessage, readSubjects, walkStream } from "../transport/jetstream/checked-reads.js";
import { findStream } from "../transport/jetstream/streams.js";
import { type Namespace, requireStream, streamName } from "./namespace.js";
import { ensureRole } from "./provision.js";

const flowFormat = 1;

/** Made at its first use. It is not made twice, since an empty one would give a key to a second saga. */
export async function ensureFlowStream(bus: Bus, namespace: Namespace): Promise<void> {
  const mark = bus.subjects.catalog("flow");
  const made = (await readMessage(bus, streamName(bus, "catalog"), { last_by_subj: mark })) !== undefined;
  if (made) await requireStream(bus, "flow");
  await ensureRole(bus, namespace, "flow");
  if (!made) await store(bus, mark, new Uint8Array());
}

export async function readAccounts(bus: Bus, subject: string): Promise<{ seq: number; accounts: Account[] }> {
  const stored = await readMessage(bus, streamName(bus, "flow"), { last_by_subj: subject });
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

/** A ticket that the run has already keeps its place. */
export async function takeTicket(bus: Bus, line: string, ticket: Ticket): Promise<void> {
  const { saga, id, runId, startedAt, concurrency } = ticket;
  const data = encode({ format: flowFormat, saga, id, runId, startedAt, concurrency }, "json");
  await replaceOnSubject(bus, bus.subjects.ticket(line, runId), data, 0);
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
    counts.set(line, (counts.get(line) ?? 0) + 1);
  }
  return counts;
}

export async function dropTicket(bus: Bus, line: string, { runId }: Ticket): Promise<void> {
  const stored = await readMessage(bus, streamName(bus, "flow"), { last_by_subj: bus.subjects.ticket(line, runId) });
  if (stored) await manage(bus, ({ streams }) => streams.deleteMessage(streamName(bus, "flow"), stored.seq, false));
}
