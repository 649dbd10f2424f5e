// Durable consumers: the broker remembers what a subscriber has handled, and shares the rest out among its replicas.
import { AckPolicy, type ConsumerInfo, DeliverPolicy, type JsMsg } from "nats";
import { messageOf } from "../../core/errors.js";
import type { Bus } from "../bus.js";
import { hasCode, manage, requestTimeoutMs, StorageFault, type Stored } from "./api.js";

export interface Durable {
  readonly stream: string;
  readonly name: string;
  readonly subject: string;
}

/** Resolves with nothing once the message is dealt with, or with the pause after which it should come again. */
export type Take = (message: Stored) => Promise<number | undefined>;

const noConsumer = 10014;
/** What a killed replica held goes to another after this long. A live one keeps saying that it is at work. */
const ackWaitMs = 5000;
const pullMs = 2000;
const pauseAfterErrorMs = 2000;

export function consumerInfo(bus: Bus, { stream, name }: Omit<Durable, "subject">): Promise<ConsumerInfo> {
  return manage(bus, ({ consumers }) => consumers.info(stream, name));
}

/** A consumer that has to be made begins at the sequence `from`. */
export async function ensureConsumer(bus: Bus, durable: Durable, from = 1): Promise<ConsumerInfo> {
  const { stream, name, subject } = durable;
  const info = await consumerInfo(bus, durable).catch((error) => {
    if (!hasCode(error, noConsumer)) throw error;
    return manage(bus, ({ consumers }) =>
      consumers.add(stream, {
        durable_name: name,
        filter_subject: subject,
        ack_policy: AckPolicy.Explicit,
        ack_wait: ackWaitMs * 1e6,
        // Messages that wait for another attempt count as pending, and must not hold up the rest.
        max_ack_pending: -1,
        ...(from > 1 && { deliver_policy: DeliverPolicy.StartSequence, opt_start_seq: from }),
      }),
    );
  });
  const { config } = info;
  const drops = config.ack_policy !== "explicit" || (config.max_deliver ?? -1) > 0 || config.inactive_threshold;
  if (drops || config.filter_subject !== subject) {
    throw new StorageFault(`consumer ${name} of ${stream} has settings under which it could skip a message`);
  }
  return info;
}

export async function deleteConsumer(bus: Bus, { stream, name }: Durable): Promise<void> {
  await manage(bus, ({ consumers }) => consumers.delete(stream, name)).catch((error) => {
    if (!hasCode(error, noConsumer)) throw error;
  });
}

/** The sequence up to which a consumer needs nothing more. `lastSeq` must have been read before `info`. */
export function handledUpTo(info: ConsumerInfo, lastSeq: number): number {
  // The floor of a consumer with a filter stays put while only other subjects are written.
  return info.num_pending + info.num_ack_pending === 0 ? lastSeq : Math.min(info.ack_floor.stream_seq, lastSeq);
}

/**
 * Feeds a consumer's messages to a handler, a bounded number at once, until the signal ends it or the consumer is lost.
 * Either way it first finishes what it holds.
 */
export async function consume(
  bus: Bus,
  { stream_name: stream, name, config }: ConsumerInfo,
  { maxInFlight, take, signal }: { maxInFlight: number; take: Take; signal: AbortSignal },
): Promise<void> {
  const client = bus.nats.jetstream({ apiPrefix: bus.jsPrefix, timeout: requestTimeoutMs });
  const consumer = await client.consumers.get(stream, name);
  const inFlight = new Map<JsMsg, Promise<void>>();
  const finish = async (message: JsMsg): Promise<void> => {
    const { seq, data } = message;
    const pauseMs = await take({ seq, data }).catch((error) => {
      bus.logger.error({ stream, consumer: name, seq, error: messageOf(error) }, "a message stays in its stream");
      return pauseAfterErrorMs;
    });
    inFlight.delete(message);
    // If the answer is lost, the message comes again, and the barrier knows it.
    if (bus.closed) return;
    if (pauseMs === undefined) message.ack();
    else message.nak(Math.ceil(pauseMs));
  };
  const working = setInterval(() => {
    if (!bus.closed) for (const message of inFlight.keys()) message.working();
  }, ackWaitMs / 3);
  try {
    while (!signal.aborted) {
      while (inFlight.size >= maxInFlight) await Promise.race(inFlight.values());
      const room = Math.min(maxInFlight - inFlight.size, config.max_batch || Infinity);
      const messages = await consumer.fetch({ max_messages: room, expires: pullMs });
      const stop = (): void => messages.stop();
      signal.addEventListener("abort", stop);
      if (signal.aborted) stop();
      try {
        for await (const message of messages) inFlight.set(message, finish(message));
      } finally {
        signal.removeEventListener("abort", stop);
      }
    }
  } finally {
    await Promise.all(inFlight.values());
    clearInterval(working);
  }
}
