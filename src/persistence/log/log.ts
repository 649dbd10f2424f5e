import { randomBytes } from "node:crypto";
import { messageOf, SkaldError } from "../../core/errors.js";
import type { LogPosition } from "../../core/protocol.js";
import type { Bus } from "../../transport/bus.js";
import { msgpack } from "../../transport/codec.js";
import {
  Code,
  fetchMessage,
  hasCode,
  JetStreamError,
  retryWhileUnavailable,
  StorageFault,
  splitToFit,
  store,
  streamInfo,
} from "../../transport/jetstream/api.js";
import { streamName } from "../namespace.js";
import type { Commit, CommitRounds } from "./commit-rounds.js";
import { packFrame } from "./reader.js";
import { type LogRecord, sizeOf } from "./records.js";

/** This owner may write no more. What it had not seen acknowledged may or may not be in the log. */
export class PartitionLost extends SkaldError {
  constructor(partition: number) {
    super("unavailable", `partition ${partition} is moving to another engine`);
  }
}

export interface Trouble {
  readonly error: SkaldError;
  readonly storageFull: boolean;
  /** Whether the fault lies in the stream itself, so that another engine would do no better. */
  readonly shared: boolean;
  /** On the monotonic clock. */
  readonly since: number;
}

class OpenBatch {
  readonly records: LogRecord[] = [];
  bytes = 0;
  resolve!: () => void;
  reject!: (error: unknown) => void;
  readonly acknowledged = new Promise<void>((resolve, reject) => {
    this.resolve = resolve;
    this.reject = reject;
  });
}

const maxBatchBytes = 256 * 1024;

/**
 * The owner's end of one partition's log. Whatever was appended since the last acknowledgement goes out as one batch,
 * by compare-and-set on the previous sequence, so the first write after another engine's fence fails.
 */
export class Log {
  readonly partition: number;
  readonly stream: string;
  /** Why writes fail at present, if they do. */
  trouble: Trouble | undefined;
  onStorageFull: ((error: SkaldError) => void) | undefined;
  onWritableAgain: (() => void) | undefined;
  readonly #bus: Bus;
  readonly #rounds: CommitRounds;
  readonly #writer = randomBytes(6).toString("base64url");
  readonly #lifetime = new AbortController();
  readonly #queue: OpenBatch[] = [];
  #sending: OpenBatch | undefined;
  #lastSeq = 0;
  #headSeq = 0;
  #queuedBytes = 0;
  #behindSince: number | undefined;

  constructor(bus: Bus, rounds: CommitRounds, partition: number) {
    this.#bus = bus;
    this.#rounds = rounds;
    this.partition = partition;
    this.stream = streamName(bus, `log_${partition}`);
  }

  /** Aborted once the log is closed, with the cause as its reason. */
  get signal(): AbortSignal {
    return this.#lifetime.signal;
  }

  /** The present trouble, unless it is young enough to pass by itself. */
  get lastingTrouble(): Trouble | undefined {
    const { trouble } = this;
    if (!trouble || trouble.storageFull) return trouble;
    return performance.now() - trouble.since > this.#bus.timings.logPatienceMs ? trouble : undefined;
  }

  get lastSeq(): number {
    return this.#lastSeq;
  }

  /** The durable head, which commands carry. Absent while the namespace has no id. */
  get position(): LogPosition | undefined {
    return undefined;
  }

  /** Where the last acknowledged batch begins. Everything appended from now on lies behind it. */
  get headSeq(): number {
    return this.#headSeq;
  }

  /** Appended and not yet acknowledged. */
  get queuedBytes(): number {
    return this.#queuedBytes;
  }

  get idle(): boolean {
    return !this.#sending && this.#queue.length === 0;
  }

  /** Takes the log from its previous owner, and returns the sequence to replay to. */
  async fence(): Promise<number> {
    const fence = packFrame({ writer: this.#writer, part: 0, parts: 0, bytes: new Uint8Array() });
    await this.#retryWhileUnavailable(() => store(this.#bus, this.#bus.subjects.log(this.partition), fence));
    this.#headSeq = this.#lastSeq;
    return this.#lastSeq;
  }

  /** Resolves when the record is durable. Without a record it proves that this engine still owned the log just now. */
  append(record?: LogRecord): Promise<void> {
    if (this.signal.aborted) return Promise.reject(new PartitionLost(this.partition));
    let batch = this.#queue[this.#queue.length - 1];
    if (!batch || batch.bytes >= maxBatchBytes) {
      if (this.idle) this.#rounds.join(this.#flush);
      batch = new OpenBatch();
      this.#queue.push(batch);
    }
    if (record) {
      const bytes = sizeOf(record);
      batch.records.push(record);
      batch.bytes += bytes;
      this.#queuedBytes += bytes;
    }
    return batch.acknowledged;
  }

  close(cause: unknown = new PartitionLost(this.partition)): void {
    this.#lifetime.abort(cause);
    const lost = new PartitionLost(this.partition);
    for (const batch of [this.#sending, ...this.#queue.splice(0)]) batch?.reject(lost);
  }

  readonly #flush: Commit = async (finished) => {
    const batch = this.#queue.shift();
    if (!batch) return finished();
    this.#sending = batch;
    try {
      const firstSeq = this.#lastSeq + 1;
      const parts = splitToFit(this.#bus, msgpack.pack(batch.records));
      for (const [part, bytes] of parts.entries()) {
        const frame = packFrame({ writer: this.#writer, part, parts: parts.length, bytes });
        await this.#retryWhileUnavailable(() => this.#write(frame));
      }
      this.#headSeq = firstSeq;
    } catch (error) {
      this.close(error);
    }
    await finished();
    if (this.signal.aborted) return;
    this.#sending = undefined;
    this.#queuedBytes -= batch.bytes;
    if (this.#queue.length > 0) this.#rounds.join(this.#flush);
    batch.resolve();
  };

  /** A write that timed out may land later, so the same bytes go again with the same expectation until there is a verdict. */
  async #retryWhileUnavailable(write: () => Promise<number>): Promise<void> {
    const { logger } = this.#bus;
    this.#lastSeq = await retryWhileUnavailable(this.signal, write, (error) => {
      if (this.signal.aborted) return;
      if (!this.trouble)
        logger.warn({ partition: this.partition, error: messageOf(error) }, "the log cannot be written");
      const storageFull = error instanceof JetStreamError && error.storageFull;
      const news = storageFull && !this.trouble?.storageFull;
      this.trouble = {
        error,
        storageFull,
        shared: storageFull || this.#behindSince !== undefined,
        since: this.trouble?.since ?? performance.now(),
      };
      if (news) this.onStorageFull?.(error);
    });
    if (this.trouble) {
      logger.info({ partition: this.partition }, "the log can be written again");
      this.onWritableAgain?.();
    }
    this.trouble = undefined;
    this.#behindSince = undefined;
  }

  async #write(frame: Uint8Array): Promise<number> {
    try {
      return await store(this.#bus, this.#bus.subjects.log(this.partition), frame, this.#lastSeq);
    } catch (error) {
      if (!hasCode(error, Code.wrongLastSequence)) throw error;
    }
    const seq = this.#lastSeq + 1;
    const next = await fetchMessage(this.#bus, this.stream, { seq });
    if (next && Buffer.compare(next.data, frame) === 0) return seq;
    const { first_seq, last_seq } = (await streamInfo(this.#bus, this.stream)).state;
    if (next || first_seq > seq) this.close();
    this.signal.throwIfAborted();
    if (last_seq < this.#lastSeq && this.#behindSince === undefined) {
      const fields = { partition: this.partition, acknowledged: this.#lastSeq, stored: last_seq };
      this.#bus.logger.error(fields, "the log seems to have lost acknowledged writes");
    }
    this.#behindSince = last_seq < this.#lastSeq ? (this.#behindSince ?? performance.now()) : undefined;
    if (performance.now() - (this.#behindSince ?? Infinity) > this.#bus.timings.logBehindMs) {
      const advice = "the broker lost acknowledged writes; check the participants, then restart the engine to go on";
      throw new StorageFault(`${this.stream} went back from sequence ${this.#lastSeq} to ${last_seq}: ${advice}`);
    }
    throw new SkaldError("unavailable", `${this.stream} refused a write`);
  }
}
