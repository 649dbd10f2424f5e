// What each replica of a stream holds. NATS shows a follower only through a consumer, which it puts on a random replica.
import { type ConsumerInfo, DeliverPolicy } from "nats";
import { SkaldError } from "../../core/errors.js";
import type { Bus } from "../bus.js";
import type { StoredMessage } from "./api.js";
import { addReader, dropReader, pull } from "./read-stream.js";
import type { StreamInfo } from "./streams.js";

export type Listed = Omit<StoredMessage, "data">;

export interface Inventory {
  readonly server: string;
  /** By the replica's own index, which still counts a message that fails its checksum. */
  readonly count: number;
  /** Those that it can read, by sequence. Empty unless they were asked for. */
  readonly messages: ReadonlyMap<number, Listed>;
}

export interface Stocktaking {
  /** A sequence or a time. Default: the first message. */
  readonly from?: number | Date;
  readonly listMessages: boolean;
  readonly isEnough: (taken: readonly Inventory[]) => boolean;
}

/** So many miss a given replica of three once in 17,000 times. */
const maxReaders = 24;
/** A reader that is put on a frozen server takes seconds to fail, and must not hold up the rest. */
const readersAtOnce = 3;
const giveUpAfterMs = 4000;

/** Asks one replica after another, until that is enough, all have answered, or the others seem to be away. */
export function takeInventories(bus: Bus, info: StreamInfo, stocktaking: Stocktaking): Promise<Inventory[]> {
  const { config, state } = info;
  const taken: Inventory[] = [];
  const met = new Set<string>();
  const giveUpAt = performance.now() + giveUpAfterMs;
  const isDone = (): boolean => taken.length === config.num_replicas || stocktaking.isEnough(taken);
  const { from = 1 } = stocktaking;
  const start =
    typeof from === "number"
      ? { deliver_policy: DeliverPolicy.StartSequence, opt_start_seq: from }
      : { deliver_policy: DeliverPolicy.StartTime, opt_start_time: from.toISOString() };
  const askOne = async (): Promise<void> => {
    const reader = await addReader(bus, config.name, { ...start, headers_only: true });
    const server = reader.cluster?.leader;
    try {
      if (!server || met.has(server) || isDone()) return;
      met.add(server);
      const messages = stocktaking.listMessages ? await listUpTo(bus, reader, state.last_seq + 1) : new Map();
      taken.push({ server, count: reader.num_pending, messages });
    } finally {
      dropReader(bus, reader);
    }
  };
  return new Promise((resolve, reject) => {
    let readers = 0;
    const keepAsking = async (): Promise<void> => {
      while (!isDone() && met.size < config.num_replicas && readers++ < maxReaders && performance.now() < giveUpAt) {
        await askOne().catch((error) => {
          if (!(error instanceof SkaldError && error.retryable)) throw error;
        });
      }
      if (isDone()) resolve([...taken]);
    };
    Promise.all(Array.from({ length: readersAtOnce }, keepAsking)).then(() => resolve(taken), reject);
  });
}

async function listUpTo(bus: Bus, reader: ConsumerInfo, to: number): Promise<Map<number, Listed>> {
  const listed = new Map<number, Listed>();
  for (let more = reader.num_pending > 0; more; ) {
    const pulled = await pull(bus, reader, ({ message, pending }) => pending === 0 || message.seq >= to);
    more = false;
    for (const { count, pending, message } of pulled) {
      const { seq, subject, at } = message;
      if (listed.set(seq, { seq, subject, at }).size !== count)
        throw new SkaldError("unavailable", `${reader.stream_name} lost a message on its way from the replica`);
      more = pending > 0 && seq < to;
    }
  }
  return listed;
}
