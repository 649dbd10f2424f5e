// Takes sagas' payloads out of one partition's pages. Every step leaves the archive whole, and may be repeated.

import pLimit from "p-limit";
import type { Erasure } from "../../core/erasure.js";
import { SkaldError } from "../../core/errors.js";
import { includesLink, type PageLink, remainsIn } from "../../core/page-links.js";
import type { Bus } from "../../transport/bus.js";
import { type Stored, store, streamInfo } from "../../transport/jetstream/api.js";
import { readMessage } from "../../transport/jetstream/checked-reads.js";
import { readStream } from "../../transport/jetstream/read-stream.js";
import type { Log } from "../log/log.js";
import { Field, type WholeRecord } from "../log/records.js";
import { streamName } from "../namespace.js";
import { fetchFromAnyReplica } from "../replicas.js";
import {
  type Amendment,
  damagedAmendment,
  fetchAmendment,
  type Overlay,
  packTagged,
  storeAmendment,
} from "./amendments.js";
import { deleteArchived, type ListedPart, listCopies } from "./copies.js";
import { erasedRecord } from "./erased-record.js";
import { fetchPage, isEarlyPart, isLinked, type Page, packPage, pageEndingWith } from "./pages.js";
import { ArchiveWindow, retentionOf } from "./retention.js";
import { matchOverlays } from "./spare-overlays.js";

export interface ErasedFromArchive {
  /** As they are now. One that was archived twice is here twice. */
  readonly records: WholeRecord[];
  /** The messages that may still hold their payloads, and when each expires. */
  readonly left: { readonly key: string; readonly why: "denied" | "torn"; readonly until: number }[];
  /** The pages that should be there and could not be read. Any of them may have a wanted saga. */
  readonly lost: readonly PageLink[];
}

type Wanted = (record: WholeRecord) => boolean;

interface Found {
  /** Those with a wanted saga. */
  readonly pages: Set<number>;
  /** The first parts of pages that an owner never finished. */
  readonly strays: Set<number>;
  /** The pages that something names, and that have expired or are lost. */
  readonly missing: PageLink[];
}

/** Between an engine's clock and the broker's. */
const maxSkewMs = 600_000;

export class Eraser {
  readonly #bus: Bus;
  readonly #log: Log;
  readonly #stream: string;
  readonly #inTurn = pLimit(1);
  #copies: ListedPart[] | undefined;

  constructor(bus: Bus, log: Log) {
    this.#bus = bus;
    this.#log = log;
    this.#stream = streamName(bus, "archive");
  }

  erase(wanted: Wanted, erasure: Erasure): Promise<ErasedFromArchive> {
    return this.#inTurn(async () => {
      this.#copies = undefined;
      const info = await streamInfo(this.#bus, this.#stream);
      const { retentionMs } = retentionOf(info);
      const copies = await listCopies(this.#bus, this.#log.partition, this.#log.signal);
      const [window, { forgiven }] = [new ArchiveWindow(info), this.#log.checkpoint.archive];
      const { pages, strays, missing } = await this.#search(wanted, copies, window);
      const lost = missing.filter((link) => window.mustKeep(link[1]) && !includesLink(forgiven, link));
      const { records, left }: ErasedFromArchive = { records: [], left: [], lost };
      for (const seq of pages) {
        const strayCopies = copies.filter(({ page }) => page === seq).map((part) => part.seq);
        const amended = await this.#amend(seq, wanted, erasure, strayCopies, window);
        records.push(...amended.records);
        if (!amended.keptSince) continue;
        const until = amended.keptSince + retentionMs;
        left.push(...amended.records.map((record) => ({ key: record[Field.key], why: "denied" as const, until })));
      }
      for (const seq of strays) {
        const part = await readMessage(this.#bus, this.#stream, { seq });
        for (const { [Field.key]: key, [Field.since]: endedAt } of records) {
          if (part && part.at > endedAt - maxSkewMs) left.push({ key, why: "torn", until: part.at + retentionMs });
        }
      }
      return { records, left, lost };
    });
  }

  /** A copy is younger than its page, so the stream by itself would keep the page's other sagas past their retention. */
  async expireCopies(window: ArchiveWindow): Promise<void> {
    if (this.#inTurn.activeCount > 0 || window.deniesDelete) return;
    await this.#inTurn(async () => {
      this.#copies ??= await listCopies(this.#bus, this.#log.partition, this.#log.signal);
      for (const { seq } of this.#copies.filter(({ storedAt }) => window.hasExpired(storedAt))) {
        await deleteArchived(this.#bus, seq);
        this.#copies = this.#copies.filter((part) => part.seq !== seq);
      }
    });
  }

  /** Reads every page, since the index lacks those that an owner wrote just before it ended. */
  async #search(wanted: Wanted, copies: readonly ListedPart[], window: ArchiveWindow): Promise<Found> {
    const bus = this.#bus;
    const { partition, signal, checkpoint } = this.#log;
    const [pages, strays] = [new Set<number>(), new Set<number>()];
    const seen = new Map<number, Pick<Page, "at">>();
    const links = [...remainsIn(checkpoint.archive).tips];
    const look = ({ seq, at, before, records }: Page): void => {
      seen.set(seq, { at });
      if (before) links.push(before);
      if (records.some(wanted)) pages.add(seq);
    };
    const subject = bus.subjects.archive(partition);
    const fetchPart = (seq: number): Promise<Stored | undefined> => fetchFromAnyReplica(bus, this.#stream, seq);
    const last = await readMessage(bus, this.#stream, { last_by_subj: subject });
    for await (const chunk of readStream(bus, this.#stream, { to: last?.seq ?? 0, subject, signal })) {
      for (const message of chunk) {
        const page = await pageEndingWith(bus, message, fetchPart);
        // What follows the newest page may be one that is being written.
        if (!page && message.seq < checkpoint.archive.newest[0] && isEarlyPart(bus, message)) strays.add(message.seq);
        for (const seq of page?.parts ?? []) strays.delete(seq);
        if (page) look(page);
      }
    }
    const missing = new Map<number, PageLink>();
    for (const [seq, storedAt] of new Map(copies.map(({ page, storedAt }) => [page, storedAt]))) {
      if (seen.has(seq)) continue;
      const page = await fetchPage(bus, seq, window);
      if (page) look(page);
      else missing.set(seq, [seq, storedAt]);
    }
    // A linked page that has not been seen has expired, or was passed over by a damaged replica, or is lost.
    for (const link of links) {
      const [seq] = link;
      if (seq === 0) continue;
      const page = seen.has(seq) || missing.has(seq) ? undefined : await fetchPage(bus, seq, window);
      if (page && isLinked(page, link)) look(page);
      const found = seen.get(seq);
      if (!found || !isLinked(found, link)) missing.set(seq, link);
    }
    return { pages, strays, missing: [...missing.values()] };
  }

  /** `copies` are those that the page has had so far. Where nothing can be deleted, no copy is made either. */
  async #amend(
    seq: number,
    wanted: Wanted,
    erasure: Erasure,
    copies: readonly number[],
    window: ArchiveWindow,
  ): Promise<{ records: WholeRecord[]; keptSince?: number }> {
    const bus = this.#bus;
    if (window.deniesDelete) await matchOverlays(bus, seq, window);
    const { revision, amendment: earlier, damaged } = await fetchAmendment(bus, seq);
    if (damaged) throw damagedAmendment(bus, seq);
    const page = await fetchPage(bus, seq, window);
    const lastPart = page && (await readMessage(bus, this.#stream, { seq: page.parts.at(-1) as number }));
    if (!page || !lastPart) throw changed(seq);
    const records = page.records.map((record) => (wanted(record) ? erasedRecord(record, erasure) : record));
    const head = { storedAt: earlier?.copy.length ? earlier.storedAt : lastPart.at, at: page.at, before: page.before };
    const commit = async (amendment: Amendment): Promise<void> => {
      this.#log.signal.throwIfAborted();
      if (!(await storeAmendment(bus, seq, amendment, revision))) throw changed(seq);
    };
    if (window.deniesDelete) {
      const overlays = page.records
        .filter((record, index) => record !== records[index])
        .map((record): Overlay => [record[Field.key], record[Field.startedAt], erasure]);
      const { copy = [], replaced = [], overlays: before = [] } = earlier ?? {};
      if (overlays.length > 0) await commit({ ...head, copy, replaced, overlays: [...before, ...overlays] });
      await matchOverlays(bus, seq, window);
      return { records: records.filter(wanted), keptSince: lastPart.at };
    }
    const copy: number[] = [];
    for (const bytes of packPage(bus, records)) {
      const part = packTagged("copy", { page: seq, storedAt: head.storedAt, bytes });
      copy.push(await store(bus, bus.subjects.pageCopies(this.#log.partition), part));
    }
    // Whoever wrote an earlier copy had read an earlier revision, so once this one stands, none can come to name it.
    const replaced = [...new Set([seq, ...(earlier?.replaced ?? []), ...page.parts, ...copies])];
    await commit({ ...head, copy, replaced, overlays: [] });
    for (const each of replaced) await deleteArchived(bus, each);
    return { records: records.filter(wanted) };
  }
}

function changed(seq: number): SkaldError {
  return new SkaldError("unavailable", `page ${seq} of the archive has changed during the erasure`);
}
