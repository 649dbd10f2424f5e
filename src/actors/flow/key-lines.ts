import pLimit from "p-limit";
import { messageOf, SkaldError } from "../../core/errors.js";
import { turnsIn } from "../../core/key-queue.js";
import { sagaKey } from "../../core/names.js";
import type { Answer } from "../../core/protocol.js";
import {
  dropTicket,
  firstTickets,
  hasTicket,
  requireWholeLine,
  type Ticket,
  takeTicket,
} from "../../persistence/flow.js";
import { type Namespace, partitionOf } from "../../persistence/namespace.js";
import type { Bus, Subscription } from "../../transport/bus.js";
import { asBuffer, retryWhileUnavailable, StorageFault } from "../../transport/jetstream/api.js";
import { ask } from "../../transport/wire.js";
import type { FlowStream } from "./flow-stream.js";
import type { OwnerInquiry } from "./owner-inquiry.js";
import { Rerun } from "./rerun.js";

/** A saga of this engine that waits for its turn. */
export interface Candidate {
  readonly line: string;
  readonly ticket: Required<Ticket>;
  /** Ends the wait, and leaves the ticket where it is. */
  readonly signal: AbortSignal;
  /** Has its partition name it as a holder of the key, until it withdraws. */
  readonly claim: () => void;
  readonly withdraw: () => void;
  /** Called until the wait is ended. */
  readonly onTurn: () => void;
  /** Writes to its partition's log, and so throws if another engine has taken that. */
  readonly touchLog: () => Promise<void>;
}

type LinePlace = Pick<Ticket, "runId" | "concurrency">;

interface Line {
  /** By `runId`. */
  readonly candidates: Map<string, Candidate>;
  readonly watching: Rerun;
  /** When the line was last seen to move. */
  movedAt: number;
  /** When its first tickets were last checked for sagas that have ended. */
  sweptAt: number;
  /** The stream's count of doubts when this line's candidates were last known to have their tickets. */
  doubtsWhenPlaced: number;
  /** That count when the line was last found to have no damaged ticket. */
  doubtsWhenWhole?: number;
  /** The candidates that have been told of their turn, and have yet to journal it. */
  readonly called: Set<Candidate>;
}

const minPollMs = 1000;
const maxPollMs = 10_000;
const maxLooksAtOnce = 32;

/**
 * Gives sagas their turns. A saga has its turn once its ticket is among the first of its line, and tickets before it
 * only ever go. A ticket is dropped after its saga's end is durable: by that saga's engine, or else by one that waits.
 * One that is lost looks just the same, so the partitions' owners are asked who has the key before any turn is given.
 */
export class KeyLines {
  readonly #bus: Bus;
  readonly #namespace: Namespace;
  readonly #stream: FlowStream;
  readonly #owners: OwnerInquiry;
  readonly #lines = new Map<string, Line>();
  readonly #looks = pLimit(maxLooksAtOnce);
  readonly #subscription: Subscription;

  constructor(bus: Bus, namespace: Namespace, stream: FlowStream, owners: OwnerInquiry) {
    this.#bus = bus;
    this.#namespace = namespace;
    this.#stream = stream;
    this.#owners = owners;
    stream.onDoubt.add(() => {
      for (const line of this.#lines.values()) void line.watching.now();
    });
    this.#subscription = bus.subscribe(bus.subjects.changed("tickets"), ({ data }) => {
      const line = this.#lines.get(asBuffer(data).toString());
      if (!line) return;
      line.movedAt = performance.now();
      return line.watching.now();
    });
  }

  /** Resolves once the ticket is stored, which fixes the saga's place. */
  async join(candidate: Candidate): Promise<void> {
    const { line: name, ticket, signal } = candidate;
    const take = async (): Promise<number> => {
      await this.#stream.restored().catch((error) => {
        // The saga must get its place once a person has mended the damage.
        throw error instanceof StorageFault ? new SkaldError("unavailable", error.message) : error;
      });
      signal.throwIfAborted();
      const { doubts } = this.#stream;
      await takeTicket(this.#bus, name, ticket);
      return doubts;
    };
    let warned = false;
    const doubtsWhenPlaced = await retryWhileUnavailable(signal, take, ({ message: error }) => {
      if (!warned) this.#bus.logger.warn({ saga: ticket.saga, id: ticket.id, error }, "a saga cannot be queued yet");
      warned = true;
    });
    if (signal.aborted) return;
    const line = this.#lines.get(name) ?? this.#open(name);
    line.doubtsWhenPlaced = Math.min(line.doubtsWhenPlaced, doubtsWhenPlaced);
    line.candidates.set(ticket.runId, candidate);
    signal.addEventListener("abort", () => {
      line.candidates.delete(ticket.runId);
      line.called.delete(candidate);
      if (line.candidates.size > 0) return;
      line.watching.stop();
      this.#lines.delete(name);
    });
    void line.watching.now();
  }

  /** Should this fail, the next in line finds that the saga has ended, and drops the ticket itself. */
  async release(line: string, ticket: Ticket): Promise<void> {
    try {
      await dropTicket(this.#bus, line, ticket);
      this.#bus.publish(this.#bus.subjects.changed("tickets"), Buffer.from(line));
    } catch (error) {
      this.#bus.logger.debug({ saga: ticket.saga, id: ticket.id, error: messageOf(error) }, "a ticket stays for now");
    }
  }

  stop(): void {
    this.#subscription.unsubscribe();
  }

  #open(name: string): Line {
    const look = async (): Promise<number> => {
      try {
        await this.#sweep(name, line, await this.#giveTurns(name, line));
      } catch (error) {
        if (this.#bus.connected && line.candidates.size > 0)
          this.#bus.logger.warn({ error: messageOf(error) }, "a key's queue cannot be read");
      }
      return Math.min(Math.max(performance.now() - line.movedAt, minPollMs), maxPollMs);
    };
    const now = performance.now();
    const line: Line = {
      candidates: new Map(),
      watching: new Rerun(look),
      movedAt: now,
      sweptAt: now,
      doubtsWhenPlaced: Infinity,
      called: new Set(),
    };
    this.#lines.set(name, line);
    return line;
  }

  /** Returns the tickets that it read, or none if what it read is in doubt. */
  async #giveTurns(name: string, line: Line): Promise<Ticket[]> {
    const { candidates, called } = line;
    for (const { onTurn } of called) onTurn();
    await this.#stream.restored();
    const { doubts } = this.#stream;
    if (line.doubtsWhenPlaced < doubts) await this.#placeAgain(name, line, doubts);
    let count = 0;
    for (const { ticket } of candidates.values()) count = Math.max(count, ticket.concurrency);
    // One that joins during the read may rightly be missing from it.
    const [oldest] = candidates.values();
    const tickets = await this.#looks(() => firstTickets(this.#bus, name, count));
    if (doubts !== this.#stream.doubts) return [];
    const isUnseen = oldest && !oldest.signal.aborted && !tickets.some(({ runId }) => runId === oldest.ticket.runId);
    if (isUnseen && tickets.length < count) {
      this.#stream.alertAll();
      return [];
    }
    const next = await this.#nextInLine(name, line, tickets);
    if (next.length === 0) return tickets;
    // With several replicas, `firstTickets` has compared the leader with a follower.
    if (line.doubtsWhenWhole !== doubts && this.#namespace.replicas === 1) {
      await this.#looks(() => requireWholeLine(this.#bus, name, tickets));
      line.doubtsWhenWhole = doubts;
    }
    await this.#call(line, next, doubts);
    return tickets;
  }

  /** The candidates whose turn it is. Those that hold the key come first, wherever their tickets are. */
  async #nextInLine(name: string, { candidates, called }: Line, tickets: readonly Ticket[]): Promise<Candidate[]> {
    const waitingAmong = (places: readonly LinePlace[]): Candidate[] =>
      places.slice(0, turnsIn(places)).flatMap(({ runId }) => {
        const candidate = candidates.get(runId);
        return candidate && !called.has(candidate) ? candidate : [];
      });
    const front = tickets.map((ticket) => candidates.get(ticket.runId)?.ticket ?? ticket);
    if (waitingAmong(front).length === 0) return [];
    const holders = await this.#owners.holdersOf(name);
    const stored = await this.#looks.map(without(holders, front), (holder) => hasTicket(this.#bus, name, holder));
    if (stored.includes(false)) this.#stream.callForTickets();
    return waitingAmong([...holders, ...without(front.slice(0, turnsIn(front)), holders)]);
  }

  /** A ticket that is lost before its saga's claim is missed here. If it is lost later, whoever then comes first hears of the claim. */
  async #call({ called }: Line, next: readonly Candidate[], doubts: number): Promise<void> {
    // Once its wait has ended, a saga's claim follows from its journal.
    const waiting = (): Candidate[] => next.filter((each) => !each.signal.aborted && !called.has(each));
    for (const { claim } of waiting()) claim();
    try {
      const isPlaced = async ({ line, ticket, signal }: Candidate): Promise<boolean> =>
        (await hasTicket(this.#bus, line, ticket)) || signal.aborted;
      const [placed] = await Promise.all([this.#looks.map(next, isPlaced), this.#stream.mark()]);
      // A doubt has asked for another look.
      if (doubts !== this.#stream.doubts) return;
      if (placed.includes(false)) return this.#stream.alertAll();
      for (const candidate of waiting()) {
        called.add(candidate);
        candidate.onTurn();
      }
    } finally {
      for (const { withdraw } of waiting()) withdraw();
    }
  }

  /** Drops the tickets of sagas that have ended, in case their engines did not. */
  async #sweep(name: string, line: Line, tickets: readonly Ticket[]): Promise<void> {
    if (tickets.length === 0 || performance.now() - line.sweptAt < minPollMs) return;
    line.sweptAt = performance.now();
    for (const ticket of tickets) {
      if (!line.candidates.has(ticket.runId) && (await this.#hasEnded(ticket))) await this.release(name, ticket);
    }
  }

  /** One after the other, so that those of this engine keep their order. */
  async #placeAgain(name: string, line: Line, doubts: number): Promise<void> {
    const { doubtsWhenPlaced } = line;
    line.doubtsWhenPlaced = doubts;
    try {
      for (const { ticket, signal, touchLog } of [...line.candidates.values()]) {
        if (await this.#looks(() => hasTicket(this.#bus, name, ticket))) continue;
        // An engine that was cut off may have yet to learn that the saga has ended under another owner.
        if (!signal.aborted) await touchLog();
        if (doubts !== this.#stream.doubts) return;
        if (signal.aborted) continue;
        await takeTicket(this.#bus, name, ticket);
        this.#bus.logger.warn({ saga: ticket.saga, id: ticket.id }, "a saga has lost its ticket, and is queued again");
      }
    } catch (error) {
      line.doubtsWhenPlaced = Math.min(line.doubtsWhenPlaced, doubtsWhenPlaced);
      throw error;
    }
  }

  /** Only the word of the saga's owner counts. Silence, or a partition that is held, frees no key. */
  #hasEnded(ticket: Ticket): Promise<boolean> {
    const bus = this.#bus;
    const { saga, id } = ticket;
    const subject = bus.subjects.forward(partitionOf(sagaKey(saga, id), this.#namespace.partitions));
    return ask<Answer>(
      bus,
      subject,
      { saga, id, action: { type: "get" }, waitMs: 0 },
      bus.timings.forwardTimeoutMs,
    ).then(
      ({ startedAt, endedAt }) =>
        startedAt > ticket.startedAt || (startedAt === ticket.startedAt && endedAt !== undefined),
      (error) => error instanceof SkaldError && error.code === "notFound",
    );
  }
}

function without(places: readonly LinePlace[], others: readonly LinePlace[]): LinePlace[] {
  return places.filter(({ runId }) => !others.some((other) => other.runId === runId));
}
