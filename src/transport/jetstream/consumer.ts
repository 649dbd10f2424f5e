// Durable consumers: the broker remembers what a subscriber has handled, and shares the rest out among its replicas.
import type { ConsumerInfo } from "nats";
import { messageOf, SkaldError } from "../../core/errors.js";
import type { Bus, Message } from "../bus.js";
import { api, hasCode, StorageFault, type Stored } from "./api.js";

export interface Durable {
  readonly stream: string;
  readonly name: string;
  readonly subject: string;
  /** Where a consumer that is new begins. Default: with the oldest message. */
  readonly since?: Date;
}

export interface Delivery extends Stored {
  /** How often it has been delivered, this time included. */
  readonly times: number;
}

/** Resolves with nothing once the message is dealt with, or with the pause after which it should come again. */
export type Take = (delivery: Delivery) => Promise<number | undefined>;

const noConsumer = 10014;
/** What a killed replica held goes to another after this long. A live one keeps saying that it is at work. */
const ackWaitMs = 5000;
const pullMs = 2000;
const pauseAfterErrorMs = 2000;

export function consumerInfo(bus: Bus, { stream, name }: Durable): Promise<ConsumerInfo> {
  return api(bus, `CONSUMER.INFO.${stream}.${name}`);
}

export async function ensureConsumer(bus: Bus, durable: Durable): Promise<void> {
  const { stream, name, subject, since } = durable;
  const wanted = {
    durable_name: name,
    filter_subject: subject,
    ack_policy: "explicit",
    ack_wait: ackWaitMs * 1e6,
    // Messages that wait for another attempt count as pending, and must not hold up the rest.
    max_ack_pending: -1,
    ...(since ? { deliver_policy: "by_start_time", opt_start_time: since.toISOString() } : { deliver_policy: "all" }),
  };
  const { config } = await consumerInfo(bus, durable).catch((error) => {
    if (!hasCode(error, noConsumer)) throw error;
    const call = `CONSUMER.CREATE.${stream}.${name}.${subject}`;
    return api<ConsumerInfo>(bus, call, { stream_name: stream, config: wanted, action: "create" });
  });
  const drops = config.ack_policy !== "explicit" || (config.max_deliver ?? -1) > 0 || config.inactive_threshold;
  if (drops || config.filter_subject !== subject) {
    throw new StorageFault(`consumer ${name} of ${stream} has settings under which it could skip a message`);
  }
}

/** The sequence up to which a consumer needs nothing more. `lastSeq` must have been read before `info`. */
export function handledUpTo(info: ConsumerInfo, lastSeq: number): number {
  // The floor of a consumer with a filter stays put while only other subjects are written.
  return info.num_pending + info.num_ack_pending === 0 ? lastSeq : info.ack_floor.stream_seq;
}

/** Feeds one consumer's messages to a handler, a bounded number at once. */
export class PullConsumer {
  readonly #bus: Bus;
  readonly #durable: Durable;
  readonly #maxInFlight: number;
  readonly #take: Take;
  /** By the subject that acknowledges each. */
  readonly #held = new Map<string, Promise<void>>();

  constructor(bus: Bus, durable: Durable, maxInFlight: number, take: Take) {
    this.#bus = bus;
    this.#durable = durable;
    this.#maxInFlight = maxInFlight;
    this.#take = take;
  }

  /** Runs until the signal ends it or the consumer is lost. Either way it first finishes what it holds. */
  async run(signal: AbortSignal): Promise<void> {
    const working = setInterval(() => {
      for (const subject of this.#held.keys()) this.#tell(subject, "+WPI");
    }, ackWaitMs / 3);
    try {
      while (!signal.aborted) {
        const room = this.#maxInFlight - this.#held.size;
        await (room > 0 ? this.#pull(room, signal) : Promise.race(this.#held.values()));
      }
    } finally {
      await Promise.all(this.#held.values());
      clearInterval(working);
    }
  }

  #pull(batch: number, signal: AbortSignal): Promise<void> {
    const { stream, name } = this.#durable;
    return new Promise((resolve, reject) => {
      const end = (problem?: string): void => {
        clearTimeout(silence);
        signal.removeEventListener("abort", stop);
        subscription.unsubscribe();
        if (problem) reject(new SkaldError("unavailable", `consumer ${name} of ${stream} ${problem}`));
        else resolve();
      };
      const stop = (): void => end();
      let left = batch;
      const inbox = this.#bus.newInbox();
      const subscription = this.#bus.subscribe(inbox, (message) => {
        if (message.reply) {
          this.#begin(message, message.reply);
          if (--left === 0) end();
          return;
        }
        const { code, description } = message.headers ?? {};
        end(code === 408 ? undefined : `answered ${code} ${description}`.trimEnd());
      });
      const silence = setTimeout(() => end("does not answer"), 2 * pullMs);
      signal.addEventListener("abort", stop);
      const request = Buffer.from(JSON.stringify({ batch, expires: pullMs * 1e6 }));
      this.#bus.publish(`$JS.API.CONSUMER.MSG.NEXT.${stream}.${name}`, request, inbox);
    });
  }

  #begin({ data }: Message, subject: string): void {
    // $JS.ACK.<stream>.<consumer>.<times>.<seq>.<count>.<time>.<pending>, or with domain and account in front.
    const tokens = subject.split(".");
    const [times, seq] = tokens.slice(tokens.length === 9 ? 4 : 6).map(Number) as [number, number];
    const finished = this.#take({ seq, times, data })
      .catch((error) => {
        const { stream, name: consumer } = this.#durable;
        this.#bus.logger.error({ stream, consumer, seq, error: messageOf(error) }, "a message stays in its stream");
        return pauseAfterErrorMs;
      })
      .then((pauseMs) => {
        this.#held.delete(subject);
        this.#tell(subject, pauseMs === undefined ? "+ACK" : `-NAK {"delay":${Math.ceil(pauseMs) * 1e6}}`);
      });
    this.#held.set(subject, finished);
  }

  /** If this is lost, the message comes again, and the barrier knows it. */
  #tell(subject: string, word: string): void {
    if (subject.startsWith("$JS.ACK.")) this.#bus.publish(subject, Buffer.from(word));
  }
}
