// Follows the journals as they are written. Only a stream's reader sees what was really stored.
import { SkaldError } from "../core/errors.js";
import type { SagaEvent } from "../core/events.js";
import { splitSagaKey } from "../core/names.js";
import { unpackDecisions } from "../persistence/journal.js";
import { followLog } from "../persistence/log/frames.js";
import { Field, Kind, type LogRecord } from "../persistence/log/records.js";
import { streamName } from "../persistence/namespace.js";
import { retry } from "../runtime/retry.js";
import type { Bus } from "../transport/bus.js";
import { streamInfo } from "../transport/jetstream/api.js";
import { countPartitions, reread } from "./stored.js";

export type WatchedEvent = SagaEvent & { readonly saga: string; readonly id: string };

export interface Follower {
  /** Every event from now on will be passed on. */
  onReady(): void;
  onEvents(events: WatchedEvent[]): unknown;
  /** The log was trimmed ahead of the reader, who has missed some events. */
  onGap(partition: number): void;
}

const pauseMs = 500;

/** Starts an endless `read` again after each outage, until the signal ends it. */
export function keepFollowing(bus: Bus, signal: AbortSignal, read: () => Promise<void>): Promise<void> {
  const mayRepeat = (error: unknown): boolean => !bus.closed && error instanceof SkaldError && error.retryable;
  return retry(read, { mayRepeat, signal, firstPauseMs: pauseMs, maxPauseMs: pauseMs }).catch((error) => {
    if (!signal.aborted) throw error;
  });
}

export async function followEvents(bus: Bus, follower: Follower, signal: AbortSignal): Promise<void> {
  const info = (partition: number): ReturnType<typeof streamInfo> =>
    streamInfo(bus, streamName(bus, `log_${partition}`));
  const partitions = Array.from({ length: await countPartitions(bus) }, (_, partition) => partition);
  const heads = await Promise.all(partitions.map((partition) => reread(() => info(partition))));
  follower.onReady();
  const follow = heads.map(({ state }, partition) => {
    const news = new News(Date.parse(state.last_ts));
    let from = state.last_seq + 1;
    return keepFollowing(bus, signal, async () => {
      const { first_seq } = (await info(partition)).state;
      if (first_seq > from) follower.onGap(partition);
      from = Math.max(from, first_seq);
      for await (const { blocks, skipped } of followLog(bus, partition, { from, to: Infinity, signal })) {
        if (skipped) follower.onGap(partition);
        from = (blocks.at(-1)?.lastSeq ?? from - 1) + 1;
        await follower.onEvents(blocks.flatMap(({ records }) => records.flatMap((record) => news.in(record))));
      }
    });
  });
  await Promise.all(follow);
}

/** Tells a saga's start from a copy of its journal, which is made to trim the log and looks the same. */
class News {
  readonly #since: number;
  readonly #justStarted = new Set<string>();

  constructor(since: number) {
    this.#since = since;
  }

  in(record: LogRecord): WatchedEvent[] {
    const key = record[Field.key];
    if (record[0] !== Kind.whole) this.#justStarted.delete(key);
    if (record[0] === Kind.forget || record[0] === Kind.checkpoint) return [];
    if (record[0] === Kind.whole && (record[Field.startedAt] <= this.#since || this.#justStarted.has(key))) return [];
    const [events = [], ...later] = unpackDecisions(record[Field.bytes].toString("latin1"));
    if (later.length > 0) return [];
    if (record[0] === Kind.whole) this.#justStarted.add(key);
    return events.map((event) => ({ ...splitSagaKey(key), ...event }));
  }
}
