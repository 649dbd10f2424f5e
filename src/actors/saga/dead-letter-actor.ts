import type { Ref } from "nact";
import pLimit from "p-limit";
import { messageOf } from "../../core/errors.js";
import type { DeadLetter } from "../../core/protocol.js";
import { storeStuck } from "../../persistence/archive/stuck.js";
import { storeLetter } from "../../persistence/dead-letters.js";
import { type ActorReport, Worker } from "../../runtime/worker.js";
import type { Bus } from "../../transport/bus.js";
import { retryWhileUnavailable } from "../../transport/jetstream/api.js";

const retryAfterRefusalMs = 5000;

/** Publishes one partition's dead letters until the stream has them. The saga's journal keeps each until then. */
export class DeadLetterActor {
  readonly #actor: Worker<DeadLetter>;
  readonly #underway = new Set<string>();

  constructor(parent: Ref<unknown>, bus: Bus, signal: AbortSignal, onStored: (letter: DeadLetter) => void) {
    const fewAtOnce = pLimit(32);
    const publish = async (letter: DeadLetter): Promise<void> => {
      const { saga, id, step, cause, next } = letter;
      try {
        await retryWhileUnavailable(signal, () => storeLetter(bus, letter));
        if (next === "operator") await retryWhileUnavailable(signal, () => storeStuck(bus, letter));
        bus.logger.warn(
          { saga, id, step, cause, next },
          next === "operator" ? "stuck: dead letter" : "timed out: dead letter",
        );
        onStored(letter);
      } catch (error) {
        if (signal.aborted) return;
        bus.logger.error({ saga, id, step, error: messageOf(error) }, "a dead letter could not be stored");
        setTimeout(() => this.#actor.send(letter), retryAfterRefusalMs).unref();
      }
    };
    this.#actor = new Worker(parent, "dead-letters", bus.logger, (letter) => void fewAtOnce(publish, letter));
  }

  /** A letter that is already under way is ignored. */
  post(letter: DeadLetter): void {
    if (this.#underway.has(letter.letterId)) return;
    this.#underway.add(letter.letterId);
    this.#actor.send(letter);
  }

  /** The saga has journaled that the letter is stored, and will not post it again. */
  forget(letterId: string): void {
    this.#underway.delete(letterId);
  }

  report(): ActorReport {
    return this.#actor.report({ underway: this.#underway.size });
  }

  stop(): void {
    this.#actor.stop();
  }
}
