import { isName } from "../../core/names.js";
import { batchHeader } from "../../transport/batches.js";
import { type Headers, headerOf, type Message } from "../../transport/bus.js";

/** Enough for each replica of a small group to be drawn, almost surely. Of a large group, each poll draws others. */
const questions = 32;
const pollEveryMs = 500;
/** A poll that takes longer is given up, and the replicas that the last one found are forgotten after this long. */
const validForMs = 2000;
const pauseForPlainMs = 5000;
const question: Headers = { [batchHeader]: "?" };
const nobody: readonly string[] = [];

/**
 * Finds out who serves one command. Only its queue group knows, so now and then some commands go there alone, with a
 * question. Batches are sent only while every answer names a replica that takes them. A plain replica can be reached
 * through the group alone, and would otherwise lose its share of the load.
 */
export class ReplicaPoll {
  /** The reply subjects of the questions that are open. */
  readonly #open = new Set<string>();
  readonly #found = new Set<string>();
  readonly #reach: (replicas: readonly string[]) => Promise<readonly string[]>;
  #toAsk = 0;
  #nextAt = 0;
  #number = 0;
  #replicas = nobody;
  #validUntil = 0;

  /** `reach` gives the replicas back if batches can get to all of them, and otherwise none. */
  constructor(reach: (replicas: readonly string[]) => Promise<readonly string[]>) {
    this.#reach = reach;
  }

  /** The tokens of the replicas that the next command may go to in a batch. There are none while it is needed for a poll. */
  replicasAt(now: number, underLoad: boolean): readonly string[] {
    if (now >= this.#nextAt) this.#restart(underLoad ? questions : 0, underLoad ? now + validForMs : now);
    return this.#toAsk === 0 && now < this.#validUntil ? this.#replicas : nobody;
  }

  /** The headers to add to a command that goes alone, if it is to carry the question. */
  ask(replySubject: string): Headers | undefined {
    if (this.#toAsk === 0) return undefined;
    this.#toAsk--;
    this.#open.add(replySubject);
    return question;
  }

  /** Takes any message on a reply subject. */
  hear(message: Message, now: number): void {
    if (this.#open.size === 0 || !this.#open.delete(message.subject)) return;
    const replica = headerOf(message, batchHeader);
    if (!isName(replica)) {
      this.#replicas = nobody;
      this.#restart(0, now + pauseForPlainMs);
      return;
    }
    this.#found.add(replica);
    if (this.#toAsk > 0 || this.#open.size > 0) return;
    const number = this.#number;
    this.#nextAt = now + pollEveryMs;
    void this.#reach([...this.#found]).then((replicas) => {
      if (number !== this.#number) return;
      this.#replicas = replicas;
      this.#validUntil = now + validForMs;
    });
  }

  /** A replica has left. The group shares its load out until the next poll has ended. */
  forget(): void {
    this.#replicas = nobody;
    this.#restart(0, 0);
  }

  #restart(toAsk: number, nextAt: number): void {
    if (this.#open.size > 0) this.#open.clear();
    if (this.#found.size > 0) this.#found.clear();
    this.#toAsk = toAsk;
    this.#nextAt = nextAt;
    this.#number++;
  }
}
