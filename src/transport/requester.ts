import { randomUUID } from "node:crypto";
import type { Msg } from "nats";
import { shareAcrossCopies } from "../core/copies.js";
import { SkaldError } from "../core/errors.js";

/** A request got no answer. It may still have been carried out, unless nobody was listening. */
export class NoAnswer extends SkaldError {
  static {
    shareAcrossCopies(NoAnswer, "NoAnswer");
  }

  readonly why: "noResponders" | "timeout" | "disconnected";

  constructor(subject: string, why: NoAnswer["why"]) {
    const messages = {
      noResponders: `nobody is listening on ${subject}`,
      timeout: `no answer on ${subject} in time`,
      disconnected: "the connection to NATS is down",
    };
    super("unavailable", messages[why]);
    this.why = why;
  }
}

/** The broker's permissions forbid the request, so no repeat would be answered. */
export function isDenied(error: unknown): boolean {
  return error instanceof SkaldError && error.code === "invalid";
}

export function isNoResponders(message: Msg): boolean {
  return message.data.length === 0 && message.headers?.code === 503;
}

/** Tells the answer from what others who listen on the subject may send. */
export type IsAnswer = (message: Msg) => boolean;

interface Waiter {
  readonly isAnswer: IsAnswer | undefined;
  readonly subject: string;
  readonly deadline: number;
  readonly resolve: (message: Msg) => void;
  readonly reject: (error: Error) => void;
}

type Fields = Readonly<Record<string, string>>;
type Publish = (subject: string, data: Uint8Array, reply: string, fields?: Fields) => void;

const sweepEveryMs = 50;

/** Request and reply on one inbox and one timer. The client's own builds a timer and an Error for every request. */
export class Requester {
  readonly inbox: string;
  readonly #publish: Publish;
  readonly #waiters = new Map<string, Waiter>();
  #sweeper: NodeJS.Timeout | undefined;

  constructor(inbox: string, publish: Publish) {
    this.inbox = inbox;
    this.#publish = publish;
  }

  request(subject: string, data: Uint8Array, timeoutMs: number, fields?: Fields, isAnswer?: IsAnswer): Promise<Msg> {
    return new Promise((resolve, reject) => {
      // Not a counter: whoever has been asked once could then answer the next request, in the broker's place, say.
      const reply = `${this.inbox}.${randomUUID()}`;
      this.#publish(subject, data, reply, fields);
      this.#waiters.set(reply, { isAnswer, subject, deadline: performance.now() + timeoutMs, resolve, reject });
      this.#sweeper ??= setInterval(() => this.#sweep(), sweepEveryMs);
    });
  }

  receive(message: Msg): void {
    const waiter = this.#waiters.get(message.subject);
    if (!waiter) return;
    const unheard = isNoResponders(message);
    if (!unheard && waiter.isAnswer?.(message) === false) return;
    this.#waiters.delete(message.subject);
    if (unheard) waiter.reject(new NoAnswer(waiter.subject, "noResponders"));
    else waiter.resolve(message);
  }

  /** Fails the waiting requests, or those to one subject, whose answers can no longer come. */
  fail(errorFor: (subject: string) => Error, only?: string): void {
    for (const [reply, waiter] of this.#waiters) {
      if (only !== undefined && waiter.subject !== only) continue;
      this.#waiters.delete(reply);
      waiter.reject(errorFor(waiter.subject));
    }
  }

  #sweep(): void {
    const now = performance.now();
    for (const [reply, waiter] of this.#waiters) {
      if (waiter.deadline > now) continue;
      this.#waiters.delete(reply);
      waiter.reject(new NoAnswer(waiter.subject, "timeout"));
    }
    if (this.#waiters.size > 0) return;
    clearInterval(this.#sweeper);
    this.#sweeper = undefined;
  }
}
