import type { Summary } from "../core/answer.js";
import type { Erasure } from "../core/erasure.js";
import { SkaldError } from "../core/errors.js";
import type { SagaEvent } from "../core/events.js";
import { definitionLabel } from "../core/labels.js";
import { isStandIn } from "../core/lost.js";
import type { ArchiveHead, Audited } from "../core/page-links.js";
import type { LogPosition } from "../core/protocol.js";
import type { SagaState } from "../core/state.js";
import type { Bus } from "../transport/bus.js";
import { retryWhileUnavailable } from "../transport/jetstream/api.js";
import { Archive } from "./archive/archive.js";
import { type ErasedFromArchive, Eraser } from "./archive/eraser.js";
import { DataLoss } from "./data-loss.js";
import { readHeadPositions } from "./heads.js";
import { packDecision } from "./journal.js";
import { digestOf } from "./letter-digest.js";
import { missingFrom, nextEpoch, type Release, withEnd, withEpoch } from "./log/checkpoint.js";
import { CommitRounds } from "./log/commit-rounds.js";
import { Log, PartitionLost } from "./log/log.js";
import { lossShownBy, type Replay, replayLog } from "./log/reader.js";
import { decisionRecord, Field, Kind, StoredSaga, type WholeRecord, wholeRecord } from "./log/records.js";
import { StoredSagas } from "./log/stored-sagas.js";
import { Trimmer } from "./log/trimmer.js";
import { dropArchived, type Forgotten, markLost, setAside } from "./lost-sagas.js";
import { type Namespace, requireStream } from "./namespace.js";
import { ensureRole } from "./provision.js";

/** An operator's order to go on with what a held partition has left. */
export interface ReleaseOrder extends Pick<Release, "by" | "reason" | "loss"> {
  /** The sagas of which participants know more than the log. */
  readonly forgotten: readonly Forgotten[];
  readonly witnessed: readonly LogPosition[];
  readonly audited: Audited;
}

/** Everything that one partition has stored, as its owner sees it. */
export class PartitionStore {
  readonly log: Log;
  readonly archive: Archive;
  readonly #eraser: Eraser;
  /** Live sagas, and ended ones that the log still holds. An entry runs ahead of the log while its write is under way. */
  entries = new StoredSagas();
  readonly #bus: Bus;
  readonly #namespace: Namespace;
  readonly #trimmer: Trimmer;

  constructor(bus: Bus, namespace: Namespace, partition: number, rounds = new CommitRounds(bus)) {
    this.#bus = bus;
    this.#namespace = namespace;
    this.log = new Log(bus, rounds, namespace.id, partition);
    this.archive = new Archive(bus, this.log, namespace.retentionMs, (entry) => this.entries.delete(entry.key));
    this.#eraser = new Eraser(bus, this.log);
    this.#trimmer = new Trimmer(bus, this.log, (entry) => this.archive.isForgetting(entry));
  }

  /**
   * Fences the previous owner and reads all that it wrote. Throws `DataLoss` unless that is whole, and contains all that
   * the participants have `witnessed`.
   */
  async open(witnessed: Promise<readonly LogPosition[]> = Promise.resolve([])): Promise<void> {
    const [replay, heads] = await this.#replay();
    const positions = [...heads, ...(await witnessed)];
    const loss = replay.loss ?? lossShownBy(this.#bus, replay.checkpoint, this.log, positions);
    if (loss) {
      // A later owner may have trimmed the log, or be the one that the witnesses have seen. This write would then fail.
      await this.log.append();
      throw loss;
    }
    this.entries = replay.entries;
    const archive = await this.archive.index.load(replay.checkpoint?.archive);
    // Written anew, the sagas are whole on the damaged replica too, and no longer need an old key.
    if (replay.readAround || replay.otherKey) this.#trimmer.rewrite();
    await this.#begin(replay, replay.checkpoint?.floor ?? replay.firstSeq, archive, []);
  }

  /** In place of `open`. Returns how many sagas it made stuck. Until it writes its checkpoint, the partition stays held. */
  async release({ forgotten, witnessed, audited, ...order }: ReleaseOrder): Promise<number> {
    const { log, archive } = this;
    await log.retry(() => ensureRole(this.#bus, this.#namespace, log.role));
    await log.retry(() => ensureRole(this.#bus, this.#namespace, "archive"));
    const [replay, heads] = await this.#replay(audited.logChecksum);
    const floor = log.headSeq;
    this.entries = replay.entries;
    const head = await archive.index.loadRemains(audited);
    const archived = await dropArchived(this);
    const stuck = await markLost(this, [...replay.doubtful.map((key) => ({ key })), ...forgotten], order.loss);
    await log.append();
    await this.#trimmer.copyForward(this.entries, false);
    const seen = [...heads, ...witnessed];
    const others = [...(replay.checkpoint?.release?.namespaceIds ?? []), ...seen.map(({ namespaceId }) => namespaceId)];
    const namespaceIds = [...new Set(others)].filter((id) => id !== log.namespaceId);
    await this.#begin(replay, floor, head, seen, { ...order, namespaceIds, at: Date.now() });
    await Promise.all(new Set(archived.map((key) => log.append([Kind.forget, key]))));
    return stuck;
  }

  contains(positions: readonly LogPosition[]): boolean {
    const { log } = this;
    return missingFrom(withEnd(log.checkpoint, log.lastSeq), log, positions).length === 0;
  }

  /** Closes the log with a `DataLoss`, and throws it, unless the log contains these positions. */
  async requireContains(positions: readonly LogPosition[]): Promise<void> {
    const { log } = this;
    const loss = lossShownBy(this.#bus, withEnd(log.checkpoint, log.lastSeq), log, positions);
    if (!loss) return;
    await log.refute(loss);
    throw log.signal.reason instanceof DataLoss ? log.signal.reason : new PartitionLost(log.partition);
  }

  /** Journals one decision. `state` is what it leads to. */
  append(key: string, events: readonly SagaEvent[], state: SagaState, summary: Summary): Promise<void> {
    // A closed log begins no block, so a changed entry would pass for durable with whoever still reads it.
    if (this.log.signal.aborted) return Promise.reject(new PartitionLost(this.log.partition));
    const bytes = packDecision(events);
    let entry = this.entries.get(key);
    const known = entry !== undefined;
    if (!entry) {
      entry = new StoredSaga(
        key,
        definitionLabel(state.saga, state.version, state.fingerprint),
        state.startedAt,
        state.ref,
      );
      entry.firstSeq = this.log.headSeq;
      this.entries.set(entry.key, entry);
    }
    const replaced = known && isStandIn(state) && setAside(entry);
    const migrated = events[0]?.type === "migrated";
    if (migrated) entry.relabel(definitionLabel(state.saga, state.version, state.fingerprint));
    entry.append(bytes);
    entry.summarize(summary);
    this.entries.account(entry);
    const record = replaced ? wholeRecord(entry) : known ? decisionRecord(entry, bytes) : wholeRecord(entry, bytes);
    if (migrated) record[Field.label] = entry.label;
    const written = this.log.append(record);
    entry.block = this.log.blocksBegun;
    return written;
  }

  /** Whether all of an entry is in the log. Nobody may be told of one that is not. */
  isDurable(entry: StoredSaga): boolean {
    return entry.block <= this.log.blocksAcknowledged;
  }

  /** Periodic upkeep: notices a fence or a loss that no write has run into yet, and keeps the log in proportion. */
  async maintain(): Promise<void> {
    const { log } = this;
    const { state } = await requireStream(this.#bus, log.role);
    if (log.idle && state.last_seq !== log.lastSeq) await log.append();
    await this.#trimmer.trim(this.entries, state);
    await this.archive.index.review(log.checkpoint.archive.newest);
    await this.#eraser.expireCopies(this.archive.index.window);
  }

  /** Takes the payloads of the archived sagas that are wanted out of the archive, the log and this owner's memory. */
  async erase(wanted: (record: WholeRecord) => boolean, erasure: Erasure): Promise<ErasedFromArchive> {
    const { log, archive } = this;
    const erased = await this.#eraser.erase(wanted, erasure);
    // A wanted saga may have ended meanwhile. Its page is erased then, and the log must forget it before it is dropped.
    await archive.flush();
    await archive.index.review(log.checkpoint.archive.newest);
    // With nothing to drop, a write still has to show that no other owner knows better.
    await (erased.records.length > 0 ? Promise.all([log.attest(), this.#trimmer.dropAll(this.entries)]) : log.append());
    return erased;
  }

  async #replay(checksum?: number): Promise<[Replay, LogPosition[]]> {
    const { log } = this;
    const { partition, signal } = log;
    await log.retry(async () => {
      await requireStream(this.#bus, log.role);
      await Promise.all(
        ([log.role, "heads", "index"] as const).map((role) => ensureRole(this.#bus, this.#namespace, role)),
      );
    });
    const heads = await log.retry(() => readHeadPositions(this.#bus, partition));
    const options = {
      to: await log.fence(heads),
      fencedBy: log.writer,
      partitions: this.#namespace.partitions,
      checksum,
      signal,
    };
    const replay = await retryWhileUnavailable(signal, async () => {
      try {
        return await replayLog(this.#bus, partition, options);
      } catch (error) {
        // A later owner may have trimmed our fence away, and then no replay would ever reach it.
        if (error instanceof SkaldError)
          this.#bus.logger.warn({ partition, error: error.message }, "the log could not be replayed");
        await log.append();
        throw error;
      }
    });
    return [replay, heads];
  }

  /** Had a later owner trimmed the log before we began, we would have read too little. This write would then fail. */
  #begin(
    { checkpoint }: Replay,
    floor: number,
    archive: ArchiveHead,
    seen: readonly LogPosition[],
    release?: Omit<Release, "epoch">,
  ): Promise<void> {
    const before = checkpoint?.epochs ?? [];
    const epoch = nextEpoch([...before.map(([known]) => known), ...seen.map((position) => position.epoch)]);
    const epochs = withEpoch(before, epoch);
    const isEmpty = this.entries.size === 0 && archive.newest[0] === 0;
    return this.log.begin({
      letters: checkpoint?.letters ?? (isEmpty ? digestOf(0) : undefined),
      servedAt: checkpoint?.servedAt,
      outages: checkpoint?.outages,
      deciding: checkpoint?.deciding,
      witnesses: checkpoint?.witnesses,
      floor,
      epochs,
      archive,
      release: release ? { ...release, epoch } : checkpoint?.release,
    });
  }
}
