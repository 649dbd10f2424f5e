import { once } from "node:events";
import pLimit from "p-limit";
import { messageOf, SkaldError } from "../../core/errors.js";
import { queueStep, turnsIn } from "../../core/key-queue.js";
import { sagaKey } from "../../core/names.js";
import type { Answer } from "../../core/protocol.js";
import {
  dropTicket,
  firstTickets,
  hasTicket,
  headOf,
  requireWholeLine,
  type Ticket,
  takeTicket,
} from "../../persistence/flow.js";
import { type Namespace, partitionOf } from "../../persistence/namespace.js";
import type { Bus, Subscription } from "../../transport/bus.js";
import { asBuffer, retryWhileUnavailable, StorageFault } from "../../transport/jetstream/api.js";
import { ask } from "../../transport/wire.js";
import type { FlowStream } from "./flow-stream.js";
import { Rerun } from "./rerun.js";

/** A saga of this engine that waits for its turn. */
export interface Candidate {
  readonly line: string;
  readonly ticket: Required<Ticket>;
  /** Ends the wait, and leaves the ticket where it is. */
  readonly signal: AbortSignal;
  /** Called until the wait is ended. */
  readonly onTurn: () => void;
}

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
  /** Those whose turn it was at the last look, by `runId`. */
  readonly holders: Map<string, Ticket>;
}

const minPollMs = 1000;
const maxPollMs = 10_000;
const maxLooksAtOnce = 32;

/**
 * Gives sagas their turns. A saga has its turn once its ticket is among the first of its line, and tickets before it
 * only ever go. A ticket is dropped after its saga's end is durable: by that saga's engine, or else by one that waits.
 */
export class KeyLines {
  readonly #bus: Bus;
  readonly #namespace: Namespace;
  readonly #stream: FlowStream;
  readonly #lines = new Map<string, Line>();
  readonly #looks = pLimit(maxLooksAtOnce);
  readonly #subscription: Subscription;

  constructor(bus: Bus, namespace: Namespace, stream: FlowStream) {
    this.#bus = bus;
    this.#namespace = namespace;
    this.#stream = stream;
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
      this.#lines.get(line)?.holders.delete(ticket.runId);
      this.#bus.publish(this.#bus.subjects.changed("tickets"), Buffer.from(line));
      await dropTicket(this.#bus, headOf(line), ticket);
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
        if (this.#bus.connected) this.#bus.logger.warn({ error: messageOf(error) }, "a key's queue cannot be read");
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
      holders: new Map(),
    };
    this.#lines.set(name, line);
    return line;
  }

  /** Returns the tickets that it read, or none if what it read is in doubt. */
  async #giveTurns(name: string, line: Line): Promise<Ticket[]> {
    const { candidates, holders } = line;
    await this.#stream.restored();
    const { doubts } = this.#stream;
    await this.#stream.checkedByOwners();
    if (line.doubtsWhenPlaced < doubts) await this.#placeAgain(name, line, doubts);
    let count = 0;
    for (const { ticket } of candidates.values()) count = Math.max(count, ticket.concurrency);
    // One that joins during the read may rightly be missing from it.
    const [oldest] = candidates.values();
    const [tickets, twins] = await this.#looks(() =>
      Promise.all([firstTickets(this.#bus, name, count), firstTickets(this.#bus, headOf(name), Infinity)]),
    );
    if (doubts !== this.#stream.doubts) return [];
    const isUnseen = oldest && !oldest.signal.aborted && !tickets.some(({ runId }) => runId === oldest.ticket.runId);
    if (isUnseen && tickets.length < count) {
      this.#stream.alertAll();
      return [];
    }
    const known = tickets.map((ticket) => candidates.get(ticket.runId)?.ticket ?? ticket);
    const front = known.slice(0, turnsIn(known));
    for (const ticket of twins) holders.set(ticket.runId, ticket);
    const displaced = await this.#displacedHolders(name, line, front);
    // The displaced leave fewer places for the front, where a holder's ticket may have been stored again behind one that waits.
    const remaining = displaced.length > 0 ? front.filter(({ runId }) => holders.has(runId)) : [];
    const taken = [...displaced, ...(await this.#mayHaveTurns(remaining))];
    const order = [...taken, ...front.filter((ticket) => !taken.includes(ticket))];
    const turns = order.slice(0, Math.max(turnsIn(order), taken.length));
    holders.clear();
    for (const ticket of turns) holders.set(ticket.runId, ticket);
    const next = turns.slice(taken.length).filter(({ runId }) => candidates.has(runId));
    // With several replicas, the read has compared them.
    if (next.length > 0 && line.doubtsWhenWhole !== doubts && this.#namespace.replicas === 1) {
      await this.#looks(() => requireWholeLine(this.#bus, name, tickets));
      line.doubtsWhenWhole = doubts;
    }
    if (next.length > 0) await this.#stream.mark();
    // A doubt has asked for another look.
    if (doubts !== this.#stream.doubts) return [];
    for (const { runId } of next) candidates.get(runId)?.onTurn();
    return [...twins, ...tickets];
  }

  /**
   * Those that still have their turn, though their tickets have left the front of the line. A ticket that is lost from the
   * middle of the stream looks just like one that was dropped, and is stored again at the back.
   */
  async #displacedHolders(name: string, { holders }: Line, front: readonly Ticket[]): Promise<Ticket[]> {
    const inFront = new Set(front.map(({ runId }) => runId));
    const displaced = await this.#mayHaveTurns([...holders.values()].filter(({ runId }) => !inFront.has(runId)));
    const stored = await this.#looks.map(displaced, (ticket) => hasTicket(this.#bus, name, ticket));
    if (stored.includes(false)) this.#stream.callForTickets();
    return displaced;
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
      for (const { ticket, signal } of [...line.candidates.values()]) {
        if (await this.#looks(() => hasTicket(this.#bus, name, ticket))) continue;
        // An engine that was cut off may be about to learn that the saga has ended under another owner.
        if (!signal.aborted) await Promise.race([this.#stream.waitOutLoss(), once(signal, "abort")]);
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
    return this.#askOwner(ticket).then(
      ({ startedAt, endedAt }) =>
        startedAt > ticket.startedAt || (startedAt === ticket.startedAt && endedAt !== undefined),
      isNotFound,
    );
  }

  async #mayHaveTurns(tickets: readonly Ticket[]): Promise<Ticket[]> {
    const mayHold = await Promise.all(tickets.map((ticket) => this.#mayHaveTurn(ticket)));
    return tickets.filter((_, index) => mayHold[index]);
  }

  /** One that lost its ticket before it took its turn is queued again, and would wait for those that waited for it. */
  #mayHaveTurn(ticket: Ticket): Promise<boolean> {
    return this.#askOwner(ticket).then(
      ({ startedAt, endedAt, step }) => startedAt === ticket.startedAt && endedAt === undefined && step !== queueStep,
      (error) => !isNotFound(error),
    );
  }

  #askOwner({ saga, id }: Ticket): Promise<Answer> {
    const bus = this.#bus;
    const subject = bus.subjects.forward(partitionOf(sagaKey(saga, id), this.#namespace.partitions));
    return ask(bus, subject, { saga, id, action: { type: "get" }, waitMs: 0 }, bus.timings.forwardTimeoutMs);
  }
}

function isNotFound(error: unknown): boolean {
  return error instanceof SkaldError && error.code === "notFound";
}
