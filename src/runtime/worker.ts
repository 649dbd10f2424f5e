import { dispatch, type Ref, spawn, stop } from "nact";
import type { Logger } from "pino";
import { messageOf } from "../core/errors.js";

/** One node of the live supervision tree, as operators see it: an actor, or a heading such as a process or a partition. */
export interface ActorReport {
  readonly name: string;
  /** Messages that it has not finished. Only an actor has one. */
  readonly mailbox?: number;
  /** Only sagas' actors are ever restarted. Their supervisor has the sum. */
  readonly restarts?: number;
  readonly counts?: Readonly<Record<string, number>>;
  readonly children?: readonly ActorReport[];
}

/**
 * A nact actor for a stream of messages. nact hands an actor one message per turn of the event loop, which would cap a
 * shared actor at the loop's rate, so this one takes all that has gathered each time. A message that throws is logged
 * and dropped, and the rest go on.
 */
export class Worker<Message> {
  readonly name: string;
  readonly actor: Ref<null>;
  #mailbox: Message[] = [];
  #taken = 0;
  #dropped = 0;

  constructor(parent: Ref<unknown>, name: string, logger: Logger, handle: (message: Message) => void) {
    this.name = name;
    const drain = (): void => {
      const messages = this.#mailbox;
      this.#mailbox = [];
      this.#taken += messages.length;
      for (const message of messages) {
        try {
          handle(message);
        } catch (error) {
          this.#dropped++;
          logger.error({ actor: name, error: messageOf(error) }, "an actor dropped a message that threw");
        }
      }
    };
    this.actor = spawn(parent, drain, name);
  }

  send(message: Message): void {
    if (this.#mailbox.push(message) === 1) dispatch(this.actor, null);
  }

  report(counts?: Record<string, number>): ActorReport {
    return {
      name: this.name,
      mailbox: this.#mailbox.length,
      counts: { ...counts, messages: this.#taken, dropped: this.#dropped },
    };
  }

  stop(): void {
    stop(this.actor);
  }
}
