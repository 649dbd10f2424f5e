import { randomUUID } from "node:crypto";
import { SkaldError } from "../../core/errors.js";
import type { Bus, Message } from "../bus.js";
import { api, type Stored, streamInfo } from "./api.js";

export interface Range {
  /** Default: the first message that the stream still has. */
  readonly from?: number;
  /** The last sequence to read. With Infinity, reading follows the stream until the signal ends it. */
  readonly to: number;
  readonly subject?: string;
  readonly signal?: AbortSignal;
}

const pullBytes = 4 * 1024 * 1024;
const pullMessages = 2000;
const pullMs = 1000;
/** A replica that has not shown the next message for this many pulls is given up. */
const maxEmptyPulls = 3;

/**
 * Yields a stream's messages in order, in bounded chunks. It ends at `to`, not at "nothing pending": the consumer may
 * sit on a replica that lags. It throws `unavailable` rather than skip a message that was lost on its way here.
 */
export async function* readStream(bus: Bus, stream: string, range: Range): AsyncGenerator<Stored[]> {
  const { from = 1, to, subject, signal } = range;
  if (to < from) return;
  const name = randomUUID();
  const config = {
    name,
    ack_policy: "none",
    deliver_policy: "by_start_sequence",
    opt_start_seq: from,
    filter_subject: subject,
    mem_storage: true,
    num_replicas: 1,
    inactive_threshold: 30e9,
  };
  await api(bus, `CONSUMER.CREATE.${stream}.${name}${subject ? `.${subject}` : ""}`, { stream_name: stream, config });
  try {
    let delivered = 0;
    for (let emptyPulls = 0; ; ) {
      signal?.throwIfAborted();
      const messages = await pull(bus, `$JS.API.CONSUMER.MSG.NEXT.${stream}.${name}`, to);
      const chunk: Stored[] = [];
      for (const { seq, count, data } of messages) {
        if (count !== ++delivered) throw new SkaldError("unavailable", `a message of ${stream} was lost on its way`);
        if (seq <= to) chunk.push({ seq, data });
      }
      if (chunk.length > 0) yield chunk;
      if ((messages.at(-1)?.seq ?? 0) >= to) return;
      emptyPulls = messages.length > 0 || to === Infinity ? 0 : emptyPulls + 1;
      if (emptyPulls > 0 && (await streamInfo(bus, stream)).state.first_seq > to) return;
      if (emptyPulls === maxEmptyPulls) throw new SkaldError("unavailable", `${stream} stopped delivering`);
    }
  } finally {
    // If this is lost, the server drops the consumer after its inactive threshold.
    bus.publish(`$JS.API.CONSUMER.DELETE.${stream}.${name}`, new Uint8Array(), bus.newInbox());
  }
}

interface Delivery extends Stored {
  /** The consumer's own count of deliveries. */
  readonly count: number;
}

/** One pull request. The client's own would wait out the pull's time when the stream has less than was asked for. */
function pull(bus: Bus, subject: string, to: number): Promise<Delivery[]> {
  return new Promise((resolve, reject) => {
    const deliveries: Delivery[] = [];
    const finish = (error?: Error): void => {
      clearTimeout(silence);
      subscription.unsubscribe();
      if (error) reject(error);
      else resolve(deliveries);
    };
    const receive = (message: Message): void => {
      silence.refresh();
      if (!message.reply) {
        const { code = 0, description = "" } = message.headers ?? {};
        const ordinary = code === 404 || code === 408 || /MaxBytes|Batch Completed/i.test(description);
        finish(
          ordinary ? undefined : new SkaldError("unavailable", `a stream could not be read: ${code} ${description}`),
        );
        return;
      }
      // $JS.ACK.<stream>.<consumer>.<times>.<seq>.<count>.<time>.<pending>, or with domain and account in front.
      const tokens = message.reply.split(".");
      const at = tokens.length === 9 ? 5 : 7;
      const seq = Number(tokens[at]);
      deliveries.push({ seq, count: Number(tokens[at + 1]), data: message.data });
      if (seq >= to || deliveries.length === pullMessages) finish();
    };
    const inbox = bus.newInbox();
    const subscription = bus.subscribe(inbox, receive);
    const silence = setTimeout(
      () => finish(new SkaldError("unavailable", "a stream's reader got no answer")),
      3 * pullMs,
    );
    // Messages are handed on when the pull ends, so a follower's pulls are short.
    const expires = (to === Infinity ? pullMs / 5 : pullMs) * 1e6;
    bus.publish(subject, Buffer.from(JSON.stringify({ batch: pullMessages, max_bytes: pullBytes, expires })), inbox);
  });
}
