import type { Ref } from "nact";
import { messageOf } from "../../core/errors.js";
import { asPublished } from "../../core/letters.js";
import type { DeadLetter } from "../../core/protocol.js";
import type { PartitionLetters } from "../../persistence/partition-letters.js";
import { type ActorReport, Worker } from "../../runtime/worker.js";
import type { Bus } from "../../transport/bus.js";

const retryAfterRefusalMs = 5000;

interface Posting {
  /** As its saga knows it. */
  readonly raised: DeadLetter;
  readonly letter: DeadLetter;
}

/** Publishes one partition's dead letters until the stream has them. The saga's journal keeps each until then. */
export class DeadLetterActor {
  readonly #actor: Worker<Posting>;
  readonly #underway = new Set<string>();

  constructor(
    parent: Ref<unknown>,
    bus: Bus,
    letters: PartitionLetters,
    signal: AbortSignal,
    onStored: (letter: DeadLetter) => void,
  ) {
    const publish = async ({ raised, letter }: Posting): Promise<void> => {
      const { saga, id, step, cause, next } = letter;
      try {
        await letters.add(letter);
        bus.logger.warn(
          { saga, id, step, cause, next },
          next === "operator" ? "stuck: dead letter" : "timed out: dead letter",
        );
        onStored(raised);
      } catch (error) {
        if (signal.aborted) return;
        bus.logger.error({ saga, id, step, error: messageOf(error) }, "a dead letter could not be stored");
        setTimeout(() => this.#actor.send({ raised, letter }), retryAfterRefusalMs).unref();
      }
    };
    this.#actor = new Worker(parent, "dead-letters", bus.logger, (posting) => void publish(posting));
  }

  /** A letter that is already under way is ignored. */
  post(raised: DeadLetter, letter = asPublished(raised)): void {
    if (this.#underway.has(raised.letterId)) return;
    this.#underway.add(raised.letterId);
    this.#actor.send({ raised, letter });
  }

  /** For a letter that no journal has. Each owner raises it at another time, so its id is left as it is. */
  postUnjournaled(letter: DeadLetter): void {
    this.post(letter, letter);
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
