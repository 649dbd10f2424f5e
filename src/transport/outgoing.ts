import type { NatsConnection, PublishOptions } from "nats";

interface Queued extends PublishOptions {
  readonly subject: string;
  readonly data: Uint8Array;
}

/**
 * Gathers what is published in one turn of the event loop into one write. Left alone, the client writes after every
 * callback, and under load those system calls cost more than anything else that the engine does.
 */
export class Outgoing {
  readonly #connection: NatsConnection;
  readonly #onError: (subject: string, error: unknown) => void;
  #messages: Queued[] = [];
  #producers: (() => void)[] = [];
  #flushIsDue = false;

  constructor(connection: NatsConnection, onError: (subject: string, error: unknown) => void) {
    this.#connection = connection;
    this.#onError = onError;
  }

  add(message: Queued): void {
    this.#messages.push(message);
    this.#flushSoon();
  }

  /** Calls back just before the next write, so that what the callback publishes is part of it. */
  beforeWrite(producer: () => void): void {
    this.#producers.push(producer);
    this.#flushSoon();
  }

  readonly write = (): void => {
    const producers = this.#producers;
    this.#producers = [];
    for (const produce of producers) produce();
    const messages = this.#messages;
    this.#messages = [];
    this.#flushIsDue = false;
    if (this.#producers.length > 0) this.#flushSoon();
    if (this.#connection.isClosed()) return;
    for (const message of messages) {
      try {
        this.#connection.publish(message.subject, message.data, message);
      } catch (error) {
        this.#onError(message.subject, error);
      }
    }
  };

  #flushSoon(): void {
    if (this.#flushIsDue) return;
    this.#flushIsDue = true;
    setImmediate(this.write);
  }
}
