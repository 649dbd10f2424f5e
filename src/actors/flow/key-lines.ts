import { once } from "node:events";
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
  /** The stream's count of doubts when this line's candidates were last known to have their tickets, and when it was last read whole. */
  placedAt: number;
  wholeAt?: number;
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
    const placedAt = await retryWhileUnavailable(signal, take, ({ message: error }) => {
      if (!warned) this.#bus.logger.warn({ saga: ticket.saga, id: ticket.id, error }, "a saga cannot be queued yet");
      warned = true;
    });
    if (signal.aborted) return;
    const line = this.#lines.get(name) ?? this.#open(name);
    line.placedAt = Math.min(line.placedAt, placedAt);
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
      await this.#look(name, line).catch((error) => {
        if (this.#bus.connected) this.#bus.logger.warn({ error: messageOf(error) }, "a key's queue cannot be read");
      });
      return Math.min(Math.max(performance.now() - line.movedAt, minPollMs), maxPollMs);
    };
    const now = performance.now();
    const line: Line = {
      candidates: new Map(),
      watching: new Rerun(look),
      movedAt: now,
      sweptAt: now,
      placedAt: Infinity,
    };
    this.#lines.set(name, line);
    return line;
  }

  async #look(name: string, line: Line): Promise<void> {
    const { candidates } = line;
    await this.#stream.restored();
    const { doubts } = this.#stream;
    if (line.placedAt < doubts) await this.#placeAgain(name, line, doubts);
    let count = 0;
    for (const { ticket } of candidates.values()) count = Math.max(count, ticket.concurrency);
    // One that joins during the read may rightly be missing from it.
    const [oldest] = candidates.values();
    const tickets = await this.#looks(() => firstTickets(this.#bus, name, count));
    if (doubts !== this.#stream.doubts) return;
    const isUnseen = oldest && !oldest.signal.aborted && !tickets.some(({ runId }) => runId === oldest.ticket.runId);
    if (isUnseen && tickets.length < count) return this.#stream.alertAll();
    const known = tickets.map((ticket) => candidates.get(ticket.runId)?.ticket ?? ticket);
    const next = tickets.slice(0, turnsIn(known)).filter(({ runId }) => candidates.has(runId));
    // With several replicas, the read has compared them.
    if (next.length > 0 && line.wholeAt !== doubts && this.#namespace.replicas === 1) {
      await this.#looks(() => requireWholeLine(this.#bus, name, tickets));
      line.wholeAt = doubts;
    }
    if (next.length > 0) await this.#stream.mark();
    // A doubt has asked for another look.
    if (doubts !== this.#stream.doubts) return;
    for (const { runId } of next) candidates.get(runId)?.onTurn();
    if (performance.now() - line.sweptAt < minPollMs) return;
    line.sweptAt = performance.now();
    for (const ticket of tickets) {
      if (!candidates.has(ticket.runId) && (await this.#hasEnded(ticket))) await this.release(name, ticket);
    }
  }

  /** One after the other, so that those of this engine keep their order. */
  async #placeAgain(name: string, line: Line, doubts: number): Promise<void> {
    const { placedAt } = line;
    line.placedAt = doubts;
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
      line.placedAt = Math.min(line.placedAt, placedAt);
      throw error;
    }
  }

  /** Only the word of the saga's owner counts. Silence, or a partition that is held, frees no key. */
  async #hasEnded({ saga, id, startedAt }: Ticket): Promise<boolean> {
    const bus = this.#bus;
    const subject = bus.subjects.forward(partitionOf(sagaKey(saga, id), this.#namespace.partitions));
    try {
      const request = { saga, id, action: { type: "get" }, waitMs: 0 };
      const answer = await ask<Answer>(bus, subject, request, bus.timings.forwardTimeoutMs);
      return answer.startedAt > startedAt || (answer.startedAt === startedAt && answer.endedAt !== undefined);
    } catch (error) {
      return error instanceof SkaldError && error.code === "notFound";
    }
  }
}
