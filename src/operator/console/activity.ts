// Throughput and latency of the last minutes, from the archive: it has every ended saga with its start and end.
import { build, type Histogram } from "hdr-histogram-js";
import { messageOf } from "../../core/errors.js";
import { readPage } from "../../persistence/archive/pages.js";
import { entryFrom, type StoredSaga } from "../../persistence/log/records.js";
import { streamName } from "../../persistence/namespace.js";
import type { Bus } from "../../transport/bus.js";
import { streamInfo } from "../../transport/jetstream/api.js";
import { readStream } from "../../transport/jetstream/read-stream.js";
import { keepFollowing } from "../follow.js";

export interface Bucket {
  readonly at: number;
  readonly completed: number;
  readonly compensated: number;
  readonly p50Ms?: number;
  readonly p99Ms?: number;
}

export interface ActivityReport {
  readonly bucketMs: number;
  readonly windowMs: number;
  /** Oldest first. They begin later than the window if its start was not read. */
  readonly buckets: readonly Bucket[];
  readonly error?: string;
}

const bucketMs = 5000;
const windowMs = 5 * 60_000;
/** How far back the archive is read at first. A quiet system has a page for each saga, a busy one large pages. */
const maxPagesBack = 10_000;
const maxBytesBack = 32 * 1024 * 1024;
/** After a handover, the last few hundred sagas of a partition are archived again. */
const rememberedRuns = 20_000;

export class Activity {
  readonly #bus: Bus;
  readonly #signal: AbortSignal;
  readonly #buckets = new Map<number, { completed: number; compensated: number; latency: Histogram }>();
  #seen = new Set<string>();
  #seenBefore = new Set<string>();
  #nextSeq: number | undefined;
  #wholeFrom = Infinity;
  #following: Promise<void> | undefined;
  #error: string | undefined;

  constructor(bus: Bus, signal: AbortSignal) {
    this.#bus = bus;
    this.#signal = signal;
  }

  /** The first call starts the reading, so a console that nobody opens costs nothing. */
  report(): ActivityReport {
    this.#following ??= keepFollowing(this.#bus, this.#signal, () => this.#follow()).catch((error) => {
      this.#error = messageOf(error);
      this.#following = undefined;
    });
    const last = bucketOf(Date.now());
    const buckets: Bucket[] = [];
    for (let at = Math.max(last - windowMs + bucketMs, this.#wholeFrom); at <= last; at += bucketMs) {
      const { completed = 0, compensated = 0, latency } = this.#buckets.get(at) ?? {};
      const [p50Ms, p99Ms] = [50, 99].map((percentile) => latency?.getValueAtPercentile(percentile));
      buckets.push({ at, completed, compensated, p50Ms, p99Ms });
    }
    return { bucketMs, windowMs, buckets, error: this.#error };
  }

  async #follow(): Promise<void> {
    const stream = streamName(this.#bus, "archive");
    const { first_seq, last_seq, messages, bytes } = (await streamInfo(this.#bus, stream)).state;
    const pagesBack = Math.min(maxPagesBack, Math.ceil((maxBytesBack * messages) / Math.max(1, bytes)));
    this.#nextSeq ??= Math.max(1, last_seq - pagesBack);
    if (this.#wholeFrom === Infinity && this.#nextSeq <= Math.max(1, first_seq)) this.#wholeFrom = 0;
    this.#error = undefined;
    for await (const chunk of readStream(this.#bus, stream, {
      from: this.#nextSeq,
      to: Infinity,
      signal: this.#signal,
    })) {
      for (const message of chunk) {
        const entries = (await readPage(this.#bus, message)).map(entryFrom);
        const [first] = entries;
        if (first && this.#wholeFrom === Infinity) this.#wholeFrom = bucketOf(first.since) + 2 * bucketMs;
        for (const entry of entries) this.#count(entry);
        this.#nextSeq = message.seq + 1;
      }
      for (const at of this.#buckets.keys()) if (at < Date.now() - 2 * windowMs) this.#buckets.delete(at);
    }
  }

  #count({ key, status, startedAt, since }: StoredSaga): void {
    const run = `${startedAt} ${key}`;
    if (since < Date.now() - windowMs || this.#seen.has(run) || this.#seenBefore.has(run)) return;
    if (this.#seen.add(run).size >= rememberedRuns) [this.#seenBefore, this.#seen] = [this.#seen, new Set()];
    const at = bucketOf(since);
    const bucket = this.#buckets.get(at) ?? {
      completed: 0,
      compensated: 0,
      latency: build({ numberOfSignificantValueDigits: 2 }),
    };
    this.#buckets.set(at, bucket);
    if (status === "completed" || status === "compensated") bucket[status]++;
    bucket.latency.recordValue(Math.max(0, since - startedAt));
  }
}

function bucketOf(time: number): number {
  return time - (time % bucketMs);
}
