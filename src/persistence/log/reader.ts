// Replays a log, and proves that what was read is whole: that it starts at its floor, has no gap, and has its end.
import { crc32 } from "node:zlib";
import { SkaldError } from "../../core/errors.js";
import type { LogPosition } from "../../core/protocol.js";
import type { Bus } from "../../transport/bus.js";
import { Code, hasCode, StorageFault, streamInfo } from "../../transport/jetstream/api.js";
import { readStream } from "../../transport/jetstream/read-stream.js";
import { DataLoss } from "../data-loss.js";
import { readHeadPositions } from "../heads.js";
import { streamName } from "../namespace.js";
import { readAnyReplica } from "../replicas.js";
import { type Checkpoint, describeMissing, missingFrom, withEnd } from "./checkpoint.js";
import { type Block, FrameReader } from "./frames.js";
import { entryFrom, extend, Field, Kind, type StoredSaga } from "./records.js";
import { StoredSagas } from "./stored-sagas.js";

/** What a log holds, whole or not. */
export interface Replay {
  readonly entries: StoredSagas;
  readonly checkpoint: Checkpoint | undefined;
  /** Where a log that has no checkpoint yet begins. */
  readonly firstSeq: number;
  readonly loss: DataLoss | undefined;
  /** After a loss: the sagas that may have had decisions in what is missing. */
  readonly doubtful: readonly string[];
  /** Whether another replica was found damaged first. */
  readonly readAround: boolean;
  /** Whether a block is stored otherwise than this reader would write it: under another key, or in the clear. */
  readonly otherKey: boolean;
  /** A checksum of which blocks with records were read, so a fence does not change it. */
  readonly checksum: number;
}

export interface ReplayOptions {
  readonly to: number;
  /** The writer of the fence at `to`, if the reader wrote one. */
  readonly fencedBy?: string;
  /** How many partitions the reader may have to hold. */
  readonly partitions?: number;
  /** Only a replica with this checksum will do, whole or not. */
  readonly checksum?: number;
  readonly signal?: AbortSignal;
}

/** Takes the first replica that is whole, or else the one that has the most left. */
export async function replayLog(bus: Bus, partition: number, options: ReplayOptions): Promise<Replay> {
  const stream = streamName(bus, `log_${partition}`);
  let best: Replay | undefined;
  try {
    return await readAnyReplica(bus, stream, async () => {
      const replay = await replayReplica(bus, partition, options);
      if (options.checksum !== undefined) {
        if (replay.checksum !== options.checksum) throw new DataLoss(`${stream} is not as the audit read it`);
        return replay;
      }
      if (!replay.loss) return { ...replay, readAround: best !== undefined };
      if (!best || replay.entries.size > best.entries.size) best = replay;
      throw replay.loss;
    });
  } catch (error) {
    if (best && error instanceof DataLoss) return best;
    throw error;
  }
}

async function replayReplica(bus: Bus, partition: number, options: ReplayOptions): Promise<Replay> {
  const { to, fencedBy, partitions, signal } = options;
  const stream = streamName(bus, `log_${partition}`);
  const frames = new FrameReader(bus, partition);
  const table = new Table(new StoredSagas(partitions));
  let firstSeq = 0;
  let otherKey = false;
  for await (const chunk of readStream(bus, stream, { to, signal })) {
    for (const message of chunk) {
      firstSeq ||= message.seq;
      const block = frames.read(message);
      if (!block) continue;
      const { checkpoint: before } = table;
      table.apply(block, frames.missingSeq);
      if (table.checkpoint && table.checkpoint !== before) frames.requireEndsOf(table.checkpoint.epochs);
      otherKey ||= block.keyId !== bus.keys.current;
    }
  }
  const ended = frames.lastSeq === to && (fencedBy ?? frames.writer) === frames.writer;
  const missingSeq = ended ? frames.missingSeq : to;
  const { entries, checkpoint, cut, onlyFormat1, checksum } = table;
  // Format 1 had no checkpoints. Its trims always left a block, and the beginning of every live saga.
  const floor = checkpoint?.floor ?? (onlyFormat1 ? firstSeq : 1);
  const beheaded = [...cut].flatMap(([key, seq]) => (seq >= floor ? [key] : []));
  const before = [...entries.values()].filter((entry) => entry.firstSeq <= missingSeq).map(({ key }) => key);
  let problem: string | undefined;
  if (missingSeq >= floor) problem = `has lost messages between sequences ${floor} and ${missingSeq}`;
  else if (beheaded.length > 0) problem = `has lost the beginning of ${beheaded.length} sagas`;
  // These began before the floor, so they are archived, and the record that says so is among what was trimmed.
  else for (const key of before) entries.delete(key);
  return {
    entries,
    checkpoint: checkpoint && withEnd(checkpoint, table.ownerLastSeq),
    firstSeq,
    loss: problem ? new DataLoss(`${stream} ${problem}`) : undefined,
    doubtful: problem ? [...new Set([...beheaded, ...before])] : [],
    readAround: false,
    otherKey,
    checksum,
  };
}

/** Folds a log's records. */
class Table {
  readonly entries: StoredSagas;
  /** Sagas with a decision whose journal so far is missing, and where. A later copy, or their archiving, clears each. */
  readonly cut = new Map<string, number>();
  checkpoint: Checkpoint | undefined;
  /** The last message of the checkpoint's writer. Those who fenced after it and never served do not count. */
  ownerLastSeq = 0;
  onlyFormat1: boolean | undefined;
  checksum = 0;
  #owner: string | undefined;

  constructor(entries: StoredSagas) {
    this.entries = entries;
  }

  apply({ seq, lastSeq, writer, format, records }: Block, missingSeq: number): void {
    if (format === 1) this.onlyFormat1 ??= true;
    else if (records.length > 0) this.onlyFormat1 = false;
    if (records.length > 0) this.checksum = crc32(`${seq} ${writer}`, this.checksum);
    for (const record of records) {
      const key = record[Field.key];
      if (record[0] === Kind.decision) {
        const entry = this.entries.get(key);
        if (entry && entry.firstSeq > missingSeq) {
          extend(entry, record);
          this.entries.account(entry);
        } else this.cut.set(key, seq);
        continue;
      }
      if (this.cut.size > 0) this.cut.delete(key);
      if (record[0] === Kind.whole) {
        const entry = entryFrom(record);
        entry.firstSeq = seq;
        this.entries.set(entry.key, entry);
      } else if (record[0] === Kind.forget) {
        this.entries.delete(key);
      } else if (record[0] === Kind.checkpoint) {
        this.checkpoint = record[Field.checkpoint];
        this.#owner = writer;
      } else {
        throw new StorageFault(`the log holds a record of kind ${record[0]}, which this release of Skald cannot read`);
      }
    }
    if (writer === this.#owner) this.ownerLastSeq = lastSeq;
  }
}

/** The loss that witnesses show, if the log does not contain all that they have seen of it. */
export function lossShownBy(
  bus: Bus,
  checkpoint: Checkpoint | undefined,
  log: Pick<LogPosition, "namespaceId" | "partition">,
  witnessed: readonly LogPosition[],
): DataLoss | undefined {
  const missing = missingFrom(checkpoint, log, witnessed);
  if (missing.length === 0) return undefined;
  return new DataLoss(describeMissing(streamName(bus, `log_${log.partition}`), log.namespaceId, missing), missing);
}

export interface Salvage {
  readonly entries: Map<string, StoredSaga>;
  readonly checkpoint?: Checkpoint;
  /** Present if these are not all the sagas that the log should hold, or not as they should be. */
  readonly loss?: string;
  /** Whether it is whole as far as it goes, so that a loss can only be of what came after. */
  readonly gapless?: boolean;
  readonly checksum: number;
}

/** What a log holds now, for a reader who fences nobody. Throws `unavailable` if a trim overtakes it. */
export async function salvageLog(bus: Bus, partition: number, signal?: AbortSignal): Promise<Salvage> {
  const stream = streamName(bus, `log_${partition}`);
  // Before the log's end is taken, so that the log must have reached them.
  const witnessed = await readHeadPositions(bus, partition);
  const before = await streamInfo(bus, stream).catch((error) => {
    if (!hasCode(error, Code.noStream)) throw error;
  });
  if (!before) return { entries: new Map(), checksum: 0, loss: `${stream} is gone` };
  const { messages, first_seq, last_seq } = before.state;
  if (messages === 0 && last_seq > 0)
    return { entries: new Map(), checksum: 0, loss: `${stream} has lost all of its messages` };
  const { entries, checkpoint, loss, checksum } = await replayLog(bus, partition, { to: last_seq, signal });
  if (loss && (await streamInfo(bus, stream)).state.first_seq !== first_seq) {
    throw new SkaldError("unavailable", `${stream} was trimmed while it was being read`);
  }
  const namespaceId = before.config.metadata?.["skald.id"] ?? "";
  return {
    entries,
    checkpoint,
    checksum,
    gapless: !loss,
    loss: (loss ?? lossShownBy(bus, checkpoint, { namespaceId, partition }, witnessed))?.message,
  };
}
