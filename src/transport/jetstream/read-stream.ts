import { randomUUID } from "node:crypto";
import { AckPolicy, type ConsumerConfig, type ConsumerInfo, DeliverPolicy } from "nats";
import { parseInfo } from "nats/lib/jetstream/jsmsg.js";
import pLimit, { type LimitFunction } from "p-limit";
import { SkaldError } from "../../core/errors.js";
import type { Bus, Message } from "../bus.js";
import { fetchFromLeader, manage, type StoredMessage, streamInfo } from "./api.js";

export interface Range {
  /** Default: the first message that the stream still has. */
  readonly from?: number;
  /** The last sequence to read. With Infinity, reading follows the stream until the signal ends it. */
  readonly to: number;
  readonly subject?: string;
  readonly signal?: AbortSignal;
  /** Told the name of the server whose replica is read, before the first message. */
  readonly onServer?: (name: string) => void;
}

const pullBytes = 2 * 1024 * 1024;
const pullMessages = 2000;
const pullMs = 300;
/** A replica that has not shown the next message for this many pulls is given up. */
const maxEmptyPulls = 2;
const maxSilenceMs = 3000;
/** A server cuts off a connection that has 64 MB waiting for it, so all of a connection's readers share this. */
const bytesInFlight = 16 * 1024 * 1024;

const pullQueues = new WeakMap<Bus, LimitFunction>();

/**
 * Yields a stream's messages in order, in bounded chunks. Each call makes a new consumer, which the cluster puts on any
 * replica. That one may lag or be damaged, so reading ends at `to` and not at "nothing pending", and throws
 * `unavailable` rather than skip a message. Only between the messages of one `subject` can it not see a replica's holes.
 */
export async function* readStream(bus: Bus, stream: string, range: Range): AsyncGenerator<StoredMessage[]> {
  const { from = 1, to, subject, signal } = range;
  if (to < from) return;
  const start = { deliver_policy: DeliverPolicy.StartSequence, opt_start_seq: from, filter_subject: subject };
  const consumer = await addReader(bus, stream, start);
  const server = consumer.cluster?.leader ?? bus.nats.info?.server_name ?? "";
  const failure = (what: string): Error => new SkaldError("unavailable", `${stream} ${what} on server ${server}`);
  try {
    range.onServer?.(server);
    const inTurn = pullQueueOf(bus);
    let [delivered, next, pending] = [0, from, consumer.num_pending];
    for (let emptyPulls = 0; ; ) {
      const request = (): Promise<PulledMessage[]> => {
        signal?.throwIfAborted();
        return pull(bus, consumer, ({ message }) => message.seq >= to);
      };
      // A reader that only waits for news must not keep the others waiting.
      const messages = await (pending > 0 ? inTurn(request) : request());
      const chunk: StoredMessage[] = [];
      for (const { count, pending: left, message } of messages) {
        if (count !== ++delivered) throw failure("lost a message on its way from the replica");
        // The gap may be a trim or a deletion. The leader knows.
        if (message.seq > next && consumer.cluster && (!subject || count === 1)) {
          const first = await fetchFromLeader(bus, stream, { seq: next, next_by_subj: subject ?? ">" });
          if (first && first.seq < message.seq) throw failure(`lacks message ${first.seq}`);
        }
        if (message.seq <= to) chunk.push(message);
        [next, pending] = [message.seq + 1, left];
      }
      if (chunk.length > 0) yield chunk;
      if (next > to) return;
      emptyPulls = messages.length > 0 || to === Infinity ? 0 : emptyPulls + 1;
      if (messages.length === 0) pending = 0;
      if (emptyPulls > 0 && (await streamInfo(bus, stream)).state.first_seq > to) return;
      if (emptyPulls === maxEmptyPulls) throw failure(`stopped delivering before message ${to}`);
    }
  } finally {
    dropReader(bus, consumer);
  }
}

/** A consumer with no replicas of its own, on whichever of the stream's replicas the cluster picks. */
export function addReader(bus: Bus, stream: string, settings: Partial<ConsumerConfig>): Promise<ConsumerInfo> {
  return manage(bus, ({ consumers }) =>
    consumers.add(stream, {
      name: randomUUID(),
      ack_policy: AckPolicy.None,
      mem_storage: true,
      num_replicas: 1,
      inactive_threshold: 30e9,
      ...settings,
    }),
  );
}

/** If this is lost, the server drops the consumer after its inactive threshold. */
export function dropReader(bus: Bus, { stream_name, name }: ConsumerInfo): void {
  bus.publish(`${bus.jsPrefix}.CONSUMER.DELETE.${stream_name}.${name}`, new Uint8Array(), bus.newInbox());
}

/** A pull that has no room for the largest message would never get past it. */
function bytesPerPull(bus: Bus): number {
  return Math.max(pullBytes, bus.maxPayload + 4096);
}

function pullQueueOf(bus: Bus): LimitFunction {
  const queue = pullQueues.get(bus) ?? pLimit(Math.max(1, Math.floor(bytesInFlight / bytesPerPull(bus))));
  pullQueues.set(bus, queue);
  return queue;
}

interface PulledMessage {
  readonly message: StoredMessage;
  /** The consumer's own count of deliveries. */
  readonly count: number;
  /** How many more the replica has. */
  readonly pending: number;
}

/** One pull request. The client's own cannot bound both bytes and messages, and waits at least a second for more. */
export function pull(
  bus: Bus,
  { stream_name, name, config }: ConsumerInfo,
  isLast: (pulled: PulledMessage) => boolean,
): Promise<PulledMessage[]> {
  // The server's `max_request_batch` shows as the consumer's own limit.
  const batch = Math.min(pullMessages, config.max_batch || Infinity);
  return new Promise((resolve, reject) => {
    const deliveries: PulledMessage[] = [];
    const finish = (problem?: string): void => {
      clearTimeout(silence);
      subscription.unsubscribe();
      if (problem) reject(new SkaldError("unavailable", `${stream_name} could not be read: ${problem}`));
      else resolve(deliveries);
    };
    const receive = (received: Message): void => {
      silence.refresh();
      if (!received.reply) {
        const { code = 0, description = "" } = received.headers ?? {};
        const ordinary = code === 404 || code === 408 || /Exceeds MaxBytes|Batch Completed/i.test(description);
        finish(ordinary ? undefined : `${code} ${description}`);
        return;
      }
      const { streamSequence: seq, deliverySequence: count, timestampNanos, pending } = parseInfo(received.reply);
      const message = { seq, at: Math.floor(timestampNanos / 1e6), subject: received.subject, data: received.data };
      const pulled = { message, count, pending };
      deliveries.push(pulled);
      if (isLast(pulled) || deliveries.length === batch) finish();
    };
    const inbox = bus.newInbox();
    const subscription = bus.subscribe(inbox, receive);
    const silence = setTimeout(() => finish("its reader got no answer"), maxSilenceMs);
    const request = JSON.stringify({ batch, max_bytes: bytesPerPull(bus), expires: pullMs * 1e6 });
    bus.publish(`${bus.jsPrefix}.CONSUMER.MSG.NEXT.${stream_name}.${name}`, Buffer.from(request), inbox);
  });
}
