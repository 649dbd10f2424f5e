// Reads every journal from the streams, and learns on the way which missing journals may simply have expired.

import type { Audited } from "../../core/page-links.js";
import type { RowSummary } from "../../participants/stores/ledger.js";
import { retentionOf } from "../../persistence/archive/retention.js";
import { DataLoss } from "../../persistence/data-loss.js";
import { type Checkpoint, missingFrom } from "../../persistence/log/checkpoint.js";
import { salvageLog } from "../../persistence/log/reader.js";
import type { StoredSaga } from "../../persistence/log/records.js";
import { type Namespace, streamName } from "../../persistence/namespace.js";
import type { Bus } from "../../transport/bus.js";
import { findStream } from "../../transport/jetstream/streams.js";
import { entriesOn, findPages, type PageSummary, reread, salvageArchive } from "../stored.js";

const pagesAtOnce = 8;
const maxLosses = 100;
const maxSkewMs = 3_600_000;

export class Journals {
  /** What the streams are known to have lost. */
  readonly losses = new Set<string>();
  /** What was read of each held partition. */
  readonly audited = new Map<number, Audited>();
  readonly #bus: Bus;
  readonly #held: readonly number[];
  readonly #namespace: Namespace;
  readonly #logs: { checkpoint: Checkpoint | undefined; damaged: boolean }[] = [];
  #expiredUpTo = -Infinity;
  #hasExpiredAny = false;

  constructor(bus: Bus, namespace: Namespace, held: readonly number[]) {
    this.#bus = bus;
    this.#held = held;
    this.#namespace = namespace;
  }

  /** How long an ended saga's id is sure to stay taken, by the clocks of different machines. */
  get takenForMs(): number {
    const { retentionMs } = this.#namespace;
    return retentionMs - Math.min(retentionMs / 10, maxSkewMs);
  }

  /** A log is read before its archive, since a saga leaves it only once the index has it. One log is in memory at a time. */
  async *read(): AsyncGenerator<Iterable<StoredSaga>> {
    const bus = this.#bus;
    for (let partition = 0; partition < this.#namespace.partitions; partition++) {
      const { entries, checkpoint, loss, gapless, checksum } = await reread(() => salvageLog(bus, partition));
      this.#logs.push({ checkpoint, damaged: !gapless });
      if (loss) this.losses.add(loss);
      yield entries.values();
      yield* this.#readArchived(partition, checksum);
    }
    // Last, since pages expire while they are being read.
    const archive = await findStream(bus, streamName(bus, "archive"));
    this.#expiredUpTo = Math.max(Date.now() - this.takenForMs, archive ? retentionOf(archive).keptSince : 0);
    this.#hasExpiredAny = (archive?.state.first_seq ?? 0) > 1;
  }

  /** Whether the retention explains why a run that left these rows has no journal. Ask it once all are read. */
  mayHaveExpired(partition: number, rows: readonly RowSummary[]): boolean {
    const { checkpoint, damaged } = this.#logs[partition] ?? {};
    const positions = rows.flatMap(({ position }) => position ?? []);
    const lost =
      damaged || missingFrom(checkpoint, { namespaceId: this.#namespace.id, partition }, positions).length > 0;
    const latest = (timeOf: (row: RowSummary) => number): number =>
      rows.reduce((time, row) => Math.max(time, timeOf(row)), 0);
    // The run ended after its last command, and before its rows were marked.
    const markedAt = latest(({ endedAt = 0 }) => endedAt);
    if (lost) return markedAt > 0 && markedAt <= this.#expiredUpTo;
    if (markedAt === 0 && !this.#hasExpiredAny) return false;
    return latest(({ startedAt, undoStartedAt = 0 }) => Math.max(startedAt, undoStartedAt)) <= this.#expiredUpTo;
  }

  async *#readArchived(partition: number, logChecksum: number): AsyncGenerator<StoredSaga[]> {
    const bus = this.#bus;
    const pages = await this.#findPages(partition, logChecksum);
    for (let start = 0; start < pages.length; start += pagesAtOnce) {
      const some = pages.slice(start, start + pagesAtOnce);
      const read = await Promise.all(
        some.map((page) => entriesOn(bus, page).catch((error) => this.#recordLoss(partition, error))),
      );
      yield read.flatMap((entries) => entries ?? []);
    }
  }

  async #findPages(partition: number, logChecksum: number): Promise<readonly PageSummary[]> {
    const isHeld = this.#held.includes(partition);
    if (!isHeld) {
      const found = await findPages(this.#bus, { partitions: [partition] }).catch((error) =>
        this.#recordLoss(partition, error),
      );
      if (found) return found;
    }
    const { pages, remains, losses } = await salvageArchive(
      this.#bus,
      partition,
      this.#logs[partition]?.checkpoint?.archive,
    );
    for (const loss of losses) this.#recordLoss(partition, loss);
    if (isHeld) this.audited.set(partition, { ...remains, logChecksum });
    return pages;
  }

  /** The sagas that were there then show by their rows. */
  #recordLoss(partition: number, error: unknown): undefined {
    if (!(error instanceof DataLoss)) throw error;
    Object.assign(this.#logs[partition] ?? {}, { damaged: true });
    if (this.losses.size < maxLosses) this.losses.add(error.message);
  }
}
