import { randomBytes } from "node:crypto";
import { messageOf, SkaldError } from "../../core/errors.js";
import type { LogPosition } from "../../core/protocol.js";
import type { Bus } from "../../transport/bus.js";
import {
  Code,
  fetchFromLeader,
  hasCode,
  JetStreamError,
  retryWhileUnavailable,
  splitToFit,
  streamInfo,
} from "../../transport/jetstream/api.js";
import { DataLoss } from "../data-loss.js";
import { storeUnlessGone, streamName } from "../namespace.js";
import { preferWholeLeader } from "../replicas.js";
import type { Checkpoint } from "./checkpoint.js";
import type { CommitRounds, Committer } from "./commit-rounds.js";
import { packFrame, packRecords } from "./frames.js";
import { Kind, type LogRecord, sizeOf } from "./records.js";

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

class OpenBlock {
  readonly records: LogRecord[] = [];
  bytes = 0;
  hasNews = false;
  resolve!: () => void;
  reject!: (error: unknown) => void;
  readonly acknowledged = new Promise<void>((resolve, reject) => {
    this.resolve = resolve;
    this.reject = reject;
  });
}

const maxBlockBytes = 256 * 1024;
/** Less than it takes for an engine to be missed. */
const proofLastsMs = 1000;

/**
 * The owner's end of one partition's log. Whatever was appended since the last acknowledgement goes out as one block,
 * by compare-and-set on the previous sequence, so the first write after another engine's fence fails.
 */
export class Log implements Committer {
  readonly namespaceId: string;
  readonly partition: number;
  readonly role: `log_${number}`;
  readonly stream: string;
  readonly writer = randomBytes(6).toString("base64url");
  /** Blocks are acknowledged in the order that they were begun. */
  blocksBegun = 0;
  blocksAcknowledged = 0;
  /** Counts what a restore must not take away unnoticed: every record but a checkpoint, and every `attest`. */
  newsAppended = 0;
  /** Called when news is durable, before anyone else learns of that. */
  onNews: ((position: LogPosition) => void) | undefined;
  /** The broker's time of the last message before this owner's fence, if there was one. */
  previousWriteAt: number | undefined;
  /** The floor of the last checkpoint that was acknowledged. */
  durableFloor = 0;
  /** Why writes fail at present, if they do. */
  trouble: Trouble | undefined;
  onStorageFull: ((error: SkaldError) => void) | undefined;
  onWritableAgain: (() => void) | undefined;
  /** How many sagas wait for a reply, or have had one whose record is not acknowledged yet. */
  sagasAtWork: () => number = () => 0;
  readonly #bus: Bus;
  readonly #rounds: CommitRounds;
  readonly #lifetime = new AbortController();
  readonly #queue: OpenBlock[] = [];
  #sending: OpenBlock | undefined;
  #checkpoint!: Checkpoint;
  #epoch = 0;
  #lastSeq = 0;
  /** A block that lacks a part counts for nothing, so no witness may hear of its first parts. */
  #blockEndSeq = 0;
  #headSeq = 0;
  #queuedBytes = 0;
  /** When the last acknowledged block was sent. */
  #provenAt = -Infinity;
  /** Whether the stream's leader shows less than has been acknowledged. */
  #behind = false;
  #paused: Promise<unknown> | undefined;
  /** Set once a witness has seen more than this log has: the block that will tell why, and those written before it. */
  #refuted:
    | { readonly loss: DataLoss; readonly last: OpenBlock | undefined; readonly withheld: OpenBlock[] }
    | undefined;

  constructor(bus: Bus, rounds: CommitRounds, namespaceId: string, partition: number) {
    this.#bus = bus;
    this.#rounds = rounds;
    this.partition = partition;
    this.namespaceId = namespaceId;
    this.role = `log_${partition}`;
    this.stream = streamName(bus, this.role);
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

  /** The durable head, which commands carry. There is none before `begin`. */
  get position(): LogPosition | undefined {
    const { namespaceId, partition } = this;
    return this.#epoch ? { namespaceId, partition, epoch: this.#epoch, seq: this.#blockEndSeq } : undefined;
  }

  /** The latest, which may not be acknowledged yet. */
  get checkpoint(): Checkpoint {
    return this.#checkpoint;
  }

  /** Where the last acknowledged block begins. Everything appended from now on lies behind it. */
  get headSeq(): number {
    return this.#headSeq;
  }

  /** Appended and not yet acknowledged. */
  get queuedBytes(): number {
    return this.#queuedBytes;
  }

  get gathered(): number {
    return this.#queue[0]?.records.length ?? 0;
  }

  get isFull(): boolean {
    return (this.#queue[0]?.bytes ?? 0) >= maxBlockBytes;
  }

  get idle(): boolean {
    return !this.#sending && this.#queue.length === 0;
  }

  /** Takes the log from its previous owner, and returns the sequence to replay to. The first of `heads` says how far it should reach. */
  async fence(heads: readonly LogPosition[] = []): Promise<number> {
    const fence = packFrame({ writer: this.writer, part: 0, parts: 0, bytes: new Uint8Array() });
    const reached = heads.find(({ namespaceId }) => namespaceId === this.namespaceId)?.seq ?? 0;
    const { state } = await this.retry(() => preferWholeLeader(this.#bus, this.stream, reached));
    this.previousWriteAt = state.messages > 0 ? Date.parse(state.last_ts) : undefined;
    this.#lastSeq = await this.retry(() => this.#store(fence));
    this.#headSeq = this.#lastSeq;
    return this.#lastSeq;
  }

  /** Starts this owner's epoch, which is the checkpoint's last. */
  async begin(checkpoint: Checkpoint): Promise<void> {
    await this.writeCheckpoint(checkpoint);
    this.#epoch = checkpoint.epochs.at(-1)?.[0] as number;
  }

  async writeCheckpoint(changes: Partial<Checkpoint>): Promise<void> {
    const checkpoint = { ...this.#checkpoint, ...changes };
    this.#checkpoint = checkpoint;
    await this.append([Kind.checkpoint, "", checkpoint]);
    this.durableFloor = checkpoint.floor;
  }

  /** Resolves when the record is durable. Without a record it proves that this engine still owned the log just now. */
  append(record?: LogRecord): Promise<void> {
    if (this.signal.aborted) return Promise.reject(new PartitionLost(this.partition));
    let block = this.#queue[this.#queue.length - 1];
    if (!block || block.bytes >= maxBlockBytes) {
      if (this.idle) this.#rounds.join(this);
      block = new OpenBlock();
      this.#queue.push(block);
      this.blocksBegun++;
    }
    if (record) {
      const bytes = sizeOf(record);
      block.records.push(record);
      if (record[0] !== Kind.checkpoint) this.#countNews(block);
      block.bytes += bytes;
      this.#queuedBytes += bytes;
    }
    this.#rounds.review();
    return block.acknowledged;
  }

  /** Throws if this engine was frozen or cut off for so long that another has taken the log. A busy log needs no write for it. */
  async proveOwner(): Promise<void> {
    const inDoubt = this.signal.aborted || this.#paused || this.#refuted;
    if (inDoubt || performance.now() - this.#provenAt >= proofLastsMs) await this.append();
  }

  /** A write that the witnesses hear of. It follows a change in another stream, whose loss by a restore then shows too. */
  attest(): Promise<void> {
    const written = this.append();
    const block = this.#queue.at(-1);
    if (block) this.#countNews(block);
    return written;
  }

  /** No block is acknowledged before this has resolved. */
  pauseAcknowledgements(until: Promise<unknown>): void {
    const paused = Promise.all([this.#paused, until]).then(() => {
      if (this.#paused === paused) this.#paused = undefined;
    });
    this.#paused = paused;
  }

  /**
   * For a log that lacks what a witness has seen. A write then fails if that was a later owner's, and proves the loss if
   * it succeeds. The log closes either way, so nothing is acknowledged meanwhile. Resolves once it has closed.
   */
  async refute(loss: DataLoss): Promise<void> {
    const written = this.append();
    this.#refuted ??= { loss, last: this.#queue.at(-1), withheld: [] };
    await written.catch(() => {});
  }

  close(cause: unknown = new PartitionLost(this.partition)): void {
    this.#lifetime.abort(cause);
    const lost = new PartitionLost(this.partition);
    for (const block of [...(this.#refuted?.withheld ?? []), this.#sending, ...this.#queue.splice(0)])
      block?.reject(lost);
  }

  async commit(finished: () => Promise<void>): Promise<void> {
    const block = this.#queue.shift();
    if (!block) return finished();
    this.#sending = block;
    try {
      const [firstSeq, sentAt] = [this.#lastSeq + 1, performance.now()];
      const parts = splitToFit(this.#bus, packRecords(this.#bus, this.partition, block.records));
      for (const [part, bytes] of parts.entries()) {
        const frame = packFrame({ writer: this.writer, part, parts: parts.length, bytes });
        this.#lastSeq = await this.retry(() => this.#write(frame));
      }
      this.#provenAt = sentAt;
      this.#headSeq = firstSeq;
      this.#blockEndSeq = this.#lastSeq;
      const position = block.hasNews && !this.signal.aborted && this.position;
      if (position) this.onNews?.(position);
    } catch (error) {
      this.close(error);
    }
    await finished();
    while (this.#paused) await this.#paused;
    if (this.signal.aborted) return;
    if (this.#refuted?.last === block) return this.close(this.#refuted.loss);
    this.#sending = undefined;
    this.#queuedBytes -= block.bytes;
    if (this.#queue.length > 0) this.#rounds.join(this);
    if (this.#refuted) return void this.#refuted.withheld.push(block);
    this.blocksAcknowledged++;
    block.resolve();
  }

  /** Repeats what the log needs of the broker until there is a verdict, and shows the wait as the log's trouble. */
  async retry<T>(operation: () => Promise<T>): Promise<T> {
    const { logger } = this.#bus;
    const result = await retryWhileUnavailable(this.signal, operation, (error) => {
      if (this.signal.aborted) return;
      if (!this.trouble)
        logger.warn({ partition: this.partition, error: messageOf(error) }, "the log cannot be written");
      const storageFull = error instanceof JetStreamError && error.storageFull;
      const news = storageFull && !this.trouble?.storageFull;
      this.trouble = {
        error,
        storageFull,
        shared: storageFull || this.#behind,
        since: this.trouble?.since ?? performance.now(),
      };
      if (news) this.onStorageFull?.(error);
    });
    if (this.trouble) {
      logger.info({ partition: this.partition }, "the log can be written again");
      this.onWritableAgain?.();
    }
    this.trouble = undefined;
    this.#behind = false;
    return result;
  }

  #countNews(block: OpenBlock): void {
    block.hasNews = true;
    this.newsAppended++;
  }

  #store(frame: Uint8Array, after?: number): Promise<number> {
    return storeUnlessGone(this.#bus, this.role, this.#bus.subjects.log(this.partition), frame, after);
  }

  /** A write that timed out may land later, so the same bytes go again with the same expectation. */
  async #write(frame: Uint8Array): Promise<number> {
    try {
      return await this.#store(frame, this.#lastSeq);
    } catch (error) {
      if (!hasCode(error, Code.wrongLastSequence)) throw error;
    }
    const seq = this.#lastSeq + 1;
    const next = await fetchFromLeader(this.#bus, this.stream, { seq });
    if (next && Buffer.compare(next.data, frame) === 0) return seq;
    const { state } = await streamInfo(this.#bus, this.stream);
    if (next || state.first_seq > seq) this.close();
    this.signal.throwIfAborted();
    this.#behind = state.last_seq < this.#lastSeq;
    if (this.#behind) {
      // A leader that was just deposed can show an old head, but not every leader in turn.
      const { last_seq } = (await preferWholeLeader(this.#bus, this.stream, this.#lastSeq)).state;
      if (last_seq < this.#lastSeq) {
        const { position } = this;
        const message = `${this.stream} has lost acknowledged writes: it went back from sequence ${this.#lastSeq} to ${last_seq}`;
        throw new DataLoss(message, position && [position]);
      }
    }
    throw new SkaldError("unavailable", `${this.stream} refused a write`);
  }
}
