import type { Logger } from "pino";
import { messageOf, SkaldError } from "../core/errors.js";
import { retry } from "../runtime/retry.js";
import type { Participant } from "./implement.js";

const retryEveryMs = 1000;

/** Makes a participant's tables, and knows for its readiness why that has not worked yet. */
export class StoreOpening {
  problem: string | undefined;
  readonly #participant: Participant;
  readonly #logger: Logger;

  constructor(participant: Participant, logger: Logger) {
    this.#participant = participant;
    this.#logger = logger;
  }

  /** An unknown format stops the start. A database that is away, or a missing grant, can be mended from outside. */
  async begin(): Promise<void> {
    await this.#try().catch((error) => {
      if (error instanceof SkaldError) throw error;
    });
  }

  /** A process that is not ready may get no command, so nothing else would try again. */
  async persist(signal: AbortSignal): Promise<void> {
    if (!this.problem) return;
    const pauses = { firstPauseMs: retryEveryMs, maxPauseMs: retryEveryMs, ref: false };
    // Only the signal ends it without success.
    await retry(() => this.#try(), { mayRepeat: () => true, signal, ...pauses }).catch(() => {});
  }

  async #try(): Promise<void> {
    const { name, store } = this.#participant;
    try {
      await store.rows.open();
      await store.events.open();
      this.problem = undefined;
    } catch (error) {
      const problem = `cannot use its database: ${messageOf(error)}`;
      const news = problem !== this.problem && (this.problem !== undefined || !(error instanceof SkaldError));
      if (news) this.#logger.warn({ participant: name, error: messageOf(error) }, "the database cannot be used yet");
      this.problem = problem;
      throw error;
    }
  }
}
