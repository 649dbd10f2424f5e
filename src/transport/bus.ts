import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { Events, headers, type Msg, type MsgHdrs, type NatsConnection, type Status, type Subscription } from "nats";
import type { Logger } from "pino";
import { messageOf, SkaldError } from "../core/errors.js";
import { defaultTimings, type Timings } from "../runtime/timings.js";
import { Keys } from "./keys.js";
import { Outgoing } from "./outgoing.js";
import { type IsAnswer, NoAnswer, Requester } from "./requester.js";
import { isSafeInbox, Subjects } from "./subjects.js";

export type { Msg as Message, Subscription };
export type Headers = Readonly<Record<string, string>>;

export interface BusOptions {
  readonly namespace: string;
  readonly servers: string;
  readonly logger: Logger;
  readonly inboxPrefix?: string;
  readonly jsDomain?: string;
  readonly keys?: Keys;
}

const flushOnCloseMs = 2000;

/** A NATS connection within one namespace. Engines, participants and clients can share one. */
export class Bus {
  /** The client itself, for JetStream. */
  readonly nats: NatsConnection;
  /** @internal The hosts that it was told to connect to. */
  readonly servers: string;
  readonly subjects: Subjects;
  readonly logger: Logger;
  readonly inboxPrefix: string | undefined;
  readonly jsDomain: string | undefined;
  /** What the subjects of JetStream's API begin with. */
  readonly jsPrefix: string;
  /** @internal What all that runs on this bus encrypts its stored payloads with. */
  readonly keys: Keys;
  /** @internal Read by all that runs on this bus. */
  timings: Timings = defaultTimings;
  readonly #outgoing: Outgoing;
  readonly #requester: Requester;
  readonly #listeners = new Set<(connected: boolean) => void>();
  #connected = true;
  #maxPayload: number;

  constructor(
    nats: NatsConnection,
    { namespace, servers, logger, inboxPrefix, jsDomain, keys = Keys.none }: BusOptions,
  ) {
    this.nats = nats;
    this.servers = servers;
    this.subjects = new Subjects(namespace);
    this.logger = logger;
    this.keys = keys;
    this.inboxPrefix = inboxPrefix;
    this.jsDomain = jsDomain;
    this.jsPrefix = jsDomain ? `$JS.${jsDomain}.API` : "$JS.API";
    this.#maxPayload = nats.info?.max_payload ?? 1024 * 1024;
    this.#outgoing = new Outgoing(nats, (subject, error) => {
      logger.error({ subject, error: messageOf(error) }, "a message could not be sent");
    });
    this.#requester = new Requester(this.newInbox(), (...message) => this.publish(...message));
    this.subscribe(`${this.#requester.inbox}.*`, (message) => this.#requester.receive(message));
    void this.#watch();
    void nats.closed().then(() => this.#setConnected(false));
  }

  get connected(): boolean {
    return this.#connected;
  }

  get closed(): boolean {
    return this.nats.isClosed();
  }

  /** The largest message that the server takes, headers included. */
  get maxPayload(): number {
    return this.#maxPayload;
  }

  /** Unlike the client's own, it cannot be guessed from an earlier one. */
  newInbox(): string {
    return `${this.inboxPrefix ?? "_INBOX"}.${randomUUID()}`;
  }

  /** Calls back when the connection drops or returns. Returns a function that ends the calls. */
  onConnectionChange(listener: (connected: boolean) => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  /** A handler may throw or reject: left to the client, one exception would deafen the whole connection. */
  subscribe(subject: string, handler: (message: Msg) => unknown, queue?: string): Subscription {
    const report = (error: unknown): void => {
      this.logger.error({ subject, error: messageOf(error) }, "a message could not be handled");
    };
    // Whoever may make a JetStream consumer can have it deliver to any subject, past the server's permissions. Such a
    // message still bears the subject under which it was stored.
    const prefix = isSafeInbox(subject, this.subjects.namespace) ? "" : subject.replace(/[*>].*/, "");
    return this.nats.subscribe(subject, {
      queue,
      callback: (error, message) => {
        if (error) return report(error);
        if (!message.subject.startsWith(prefix)) return;
        try {
          const result = handler(message);
          if (result instanceof Promise) result.catch(report);
        } catch (thrown) {
          report(thrown);
        }
      },
    });
  }

  /** At most once: a message published while the connection is down or closed is lost. */
  publish(subject: string, data: Uint8Array, reply?: string, fields?: Headers): void {
    if (data.length > this.#maxPayload) {
      throw new SkaldError(
        "tooLarge",
        `the message is larger than the NATS server's max_payload of ${this.#maxPayload} bytes`,
      );
    }
    if (this.#connected) this.#outgoing.add({ subject, data, reply, headers: toHeaders(fields) });
  }

  /** Calls back once, at the last moment at which a message can still join this turn's write. It must not throw. */
  beforeWrite(producer: () => void): void {
    this.#outgoing.beforeWrite(producer);
  }

  /** Answers a request from a caller who need not be trusted. */
  respond(request: Msg, data: Uint8Array, fields?: Headers): void {
    if (request.reply && isSafeInbox(request.reply, this.subjects.namespace))
      this.publish(request.reply, data, undefined, fields);
  }

  /** Rejects with `NoAnswer`, or with `invalid` if the server denies this user the subject. */
  request(subject: string, data: Uint8Array, timeoutMs: number, fields?: Headers, isAnswer?: IsAnswer): Promise<Msg> {
    if (!this.#connected || this.closed) return Promise.reject(new NoAnswer(subject, "disconnected"));
    return this.#requester.request(subject, data, timeoutMs, fields, isAnswer);
  }

  /** Resolves once the server has taken all that was published and subscribed so far, or the connection has dropped. */
  async flush(): Promise<void> {
    this.#outgoing.write();
    if (this.#connected) await this.nats.flush().catch(() => {});
  }

  async close(): Promise<void> {
    await Promise.race([this.flush(), sleep(flushOnCloseMs, undefined, { ref: false })]);
    await this.nats.close();
  }

  async #watch(): Promise<void> {
    for await (const status of this.nats.status()) {
      if (status.type === Events.Disconnect) {
        this.logger.warn("the connection to NATS is down; reconnecting");
        this.#setConnected(false);
      } else if (status.type === Events.Reconnect) {
        this.logger.info("the connection to NATS is back");
        this.#maxPayload = this.nats.info?.max_payload ?? this.#maxPayload;
        this.#setConnected(true);
      } else if (status.type === Events.Error) {
        this.#refused(status);
      }
    }
  }

  #refused({ data, permissionContext }: Status): void {
    if (!permissionContext) {
      this.logger.error({ error: String(data) }, "NATS reported an error");
      return;
    }
    const { operation, subject } = permissionContext;
    const message = `this NATS user may not ${operation === "publish" ? "publish" : "subscribe"} to ${subject}`;
    this.logger.error(message);
    const denied = (): Error => new SkaldError("invalid", message);
    if (operation === "publish") this.#requester.fail(denied, subject);
    else if (subject.startsWith(this.#requester.inbox)) this.#requester.fail(denied);
  }

  #setConnected(connected: boolean): void {
    if (connected === this.#connected) return;
    this.#connected = connected;
    if (!connected) this.#requester.fail((subject) => new NoAnswer(subject, "disconnected"));
    for (const listener of this.#listeners) listener(connected);
  }
}

function toHeaders(fields: Headers | undefined): MsgHdrs | undefined {
  if (!fields) return undefined;
  const result = headers();
  for (const name in fields) result.set(name, (fields[name] as string).replace(/\p{Cc}+/gu, " "));
  return result;
}

/** One header of a message. The client throws on reading headers that are malformed; those count as absent. */
export function headerOf(message: Msg, name: string): string | undefined {
  try {
    return message.headers?.get(name) || undefined;
  } catch {
    return undefined;
  }
}
