import { setImmediate as nextTurn } from "node:timers/promises";
import pLimit from "p-limit";
import { messageOf } from "../../core/errors.js";
import { retry } from "../../runtime/retry.js";
import type { Bus } from "../../transport/bus.js";
import type { Holder, TicketsAnswer, TicketsRequest } from "../../transport/requests.js";
import { ask } from "../../transport/wire.js";

/** Each can have 100 holders, and the answer must fit a message. */
const maxLinesPerRound = 50;

interface Round {
  readonly lines: Set<string>;
  readonly answers: Promise<TicketsAnswer[]>;
}

/** Asks the owners of all partitions what their journals say of queues. Silence is no answer, so it waits as long as it takes. */
export class OwnerInquiry {
  readonly #bus: Bus;
  readonly #partitions: number;
  readonly #stopping = new AbortController();
  readonly #oneAtATime = pLimit(1);
  #gathering: Round | undefined;

  constructor(bus: Bus, partitions: number) {
    this.#bus = bus;
    this.#partitions = partitions;
  }

  /** Every answer is from after this call. Callers that come together share their requests. */
  async holdersOf(line: string): Promise<Holder[]> {
    if (!this.#gathering || this.#gathering.lines.size >= maxLinesPerRound) this.#gathering = this.#newRound();
    this.#gathering.lines.add(line);
    const answers = await this.#gathering.answers;
    return answers.flatMap(({ holders = [] }) => holders.filter((holder) => holder.line === line));
  }

  /** Resolves once each saga that has its turn has its ticket. A partition that is held cannot say that. */
  async ticketsRestored(): Promise<void> {
    await this.#askAll({ tickets: true });
  }

  stop(): void {
    this.#stopping.abort(new Error("the engine is stopping"));
  }

  #newRound(): Round {
    const lines = new Set<string>();
    const answers = this.#oneAtATime(async () => {
      await nextTurn();
      if (this.#gathering?.lines === lines) this.#gathering = undefined;
      return this.#askAll({ tickets: true, lines: [...lines] });
    });
    return { lines, answers };
  }

  #askAll(request: TicketsRequest): Promise<TicketsAnswer[]> {
    return Promise.all(Array.from({ length: this.#partitions }, (_, partition) => this.#ask(partition, request)));
  }

  #ask(partition: number, request: TicketsRequest): Promise<TicketsAnswer> {
    const bus = this.#bus;
    const { forwardTimeoutMs } = bus.timings;
    // A partition that changes hands is no news.
    let warnAt = performance.now() + forwardTimeoutMs;
    const mayRepeat = (error: unknown): boolean => {
      if (bus.connected && performance.now() >= warnAt) {
        bus.logger.warn(
          { partition, error: messageOf(error) },
          "queues wait for a partition to say who has their keys",
        );
        warnAt = Infinity;
      }
      return !bus.closed;
    };
    const attempt = async (): Promise<TicketsAnswer> => {
      const answer = await ask<TicketsAnswer>(bus, bus.subjects.forward(partition), request, forwardTimeoutMs);
      if (request.lines && !answer.holders) throw new Error("its owner's answer does not name the holders");
      return answer;
    };
    return retry(attempt, { mayRepeat, signal: this.#stopping.signal, ref: false });
  }
}
