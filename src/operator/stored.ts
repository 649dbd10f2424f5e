// Reads the streams themselves, which needs no engine and disturbs none.

import pLimit from "p-limit";
import { SkaldError } from "../core/errors.js";
import { type ArchiveHead, includesLink, type Remains, remainsIn } from "../core/page-links.js";
import { firstKeyHashes, hashOf, holds, type Manifest, pagesWith } from "../persistence/archive/manifests.js";
import { PageScan } from "../persistence/archive/page-scan.js";
import { fetchPage } from "../persistence/archive/pages.js";
import { lostPage, readManifests } from "../persistence/archive/readers.js";
import { ArchiveWindow } from "../persistence/archive/retention.js";
import { type CatalogEntry, readCatalog, readLabels } from "../persistence/catalog.js";
import { DataLoss } from "../persistence/data-loss.js";
import { readHead } from "../persistence/heads.js";
import { salvageLog } from "../persistence/log/reader.js";
import { entryFrom, type StoredSaga } from "../persistence/log/records.js";
import { partitionOf, readNamespace, requireStream, streamName } from "../persistence/namespace.js";
import { readAnyReplica } from "../persistence/replicas.js";
import type { Bus } from "../transport/bus.js";
import { readAccount } from "../transport/jetstream/account.js";
import { Code, hasCode } from "../transport/jetstream/api.js";
import { readMessage } from "../transport/jetstream/checked-reads.js";
import { NoAnswer } from "../transport/requester.js";

const maxReads = 4;

/** Starts a read again that a trim has overtaken. */
export async function reread<T>(read: () => Promise<T>): Promise<T> {
  for (let reads = 1; ; reads++) {
    try {
      return await read();
    } catch (error) {
      const unheard = error instanceof NoAnswer && error.why !== "timeout";
      if (!(error instanceof SkaldError && error.retryable) || unheard || reads === maxReads) throw error;
    }
  }
}

export async function countPartitions(bus: Bus): Promise<number> {
  // It may be a leaf. If no JetStream is behind it, this says so.
  if (!bus.nats.info?.jetstream) await reread(() => readAccount(bus));
  return (await reread(() => readNamespace(bus))).partitions;
}

/** What the index says of one page of the archive. Its kinds and times are those of all the pages of its manifest. */
export interface PageSummary extends Pick<Manifest, "kinds" | "firstEndedAt" | "lastEndedAt"> {
  readonly seq: number;
  /** That of one of its sagas, which tells it from another page at its sequence. */
  readonly keyHash: number;
  /** Whether it is too young to expire while it is being read. */
  readonly kept: boolean;
  readonly window: ArchiveWindow;
}

export interface PageFilter {
  readonly partitions?: readonly number[];
  readonly key?: string;
  readonly ref?: string;
  readonly wanted?: (manifest: Manifest) => boolean;
}

/**
 * The pages that may hold what a filter asks for. Read them after the log: a saga leaves the log only once it is in the
 * index. An index that is not whole is passed over for the archive itself, and an archive that is not whole is an error.
 */
export async function findPages(bus: Bus, filter: PageFilter): Promise<PageSummary[]> {
  const partitions = filter.partitions ?? Array.from({ length: await countPartitions(bus) }, (_, number) => number);
  const found = await pLimit(4).map(partitions, (partition) => reread(() => findPagesOf(bus, partition, filter)));
  return found.flat();
}

async function findPagesOf(bus: Bus, partition: number, filter: PageFilter): Promise<PageSummary[]> {
  const { archive: head } = await readHead(bus, partition, "latest");
  const info = await requireStream(bus, "archive");
  const window = new ArchiveWindow(info);
  const source = { bus, partition, window };
  const index = streamName(bus, "index");
  const fromIndex = async (): Promise<PageSummary[]> => {
    const last = await readMessage(bus, index, { last_by_subj: bus.subjects.index(partition) });
    const found: PageSummary[] = [];
    for await (const manifests of readManifests(source, head as ArchiveHead, last?.seq ?? 0)) {
      for (const { manifest } of manifests) found.push(...pagesOf(manifest, filter, window));
    }
    return found;
  };
  try {
    if (head) return await readAnyReplica(bus, index, fromIndex);
  } catch (error) {
    if (!(error instanceof DataLoss || hasCode(error, Code.noStream))) throw error;
  }
  return readAnyReplica(bus, info.config.name, () => scanned(new PageScan(source, remainsIn(head)), filter, window));
}

export interface ArchiveLeft {
  readonly pages: readonly PageSummary[];
  readonly remains: Remains;
  /** Those that no release has accepted yet. */
  readonly losses: readonly DataLoss[];
}

/** Whatever a partition's archive has left, from the pages themselves. Either of the log's head and the stored one may be behind. */
export function salvageArchive(bus: Bus, partition: number, logHead: ArchiveHead | undefined): Promise<ArchiveLeft> {
  return reread(async () => {
    const known = remainsIn(logHead, (await readHead(bus, partition, "latest")).archive);
    const info = await requireStream(bus, "archive").catch((error) => {
      if (error instanceof DataLoss) return error;
      throw error;
    });
    if (info instanceof DataLoss) return { pages: [], remains: remainsIn(), losses: [info] };
    const window = new ArchiveWindow(info);
    return readAnyReplica(bus, info.config.name, async () => {
      const scan = new PageScan({ bus, partition, window }, { ...known, forgiven: "all" });
      const pages = await scanned(scan, {}, window);
      const { remains } = scan;
      const lost = remains.forgiven.filter((link) => !includesLink(known.forgiven, link));
      return { pages, remains, losses: lost.map(([seq]) => lostPage(bus, seq)) };
    });
  });
}

async function scanned(scan: PageScan, filter: PageFilter, window: ArchiveWindow): Promise<PageSummary[]> {
  const found: PageSummary[] = [];
  for await (const draft of scan.drafts()) found.push(...pagesOf(draft.finish(), filter, window));
  return found;
}

function pagesOf(manifest: Manifest, { key, ref, wanted }: PageFilter, window: ArchiveWindow): PageSummary[] {
  if (wanted && !wanted(manifest)) return [];
  const { kinds, firstEndedAt, lastEndedAt } = manifest;
  let { pages } = manifest;
  if (key !== undefined) pages = pagesWith(manifest, "keyHashes", hashOf(key));
  else if (ref !== undefined) pages = pagesWith(manifest, "refHashes", hashOf(ref));
  if (pages.length === 0) return [];
  const [kept, keyHashes] = [window.mustKeep(manifest.at), firstKeyHashes(manifest)];
  return pages.map((seq) => ({
    seq,
    keyHash: keyHashes.get(seq) as number,
    kept,
    window,
    kinds,
    firstEndedAt,
    lastEndedAt,
  }));
}

/** There are none if the page has expired since the index was read. Throws `DataLoss` if no replica has it. */
export function entriesOn(bus: Bus, { seq, keyHash, kept, window }: PageSummary): Promise<StoredSaga[]> {
  return reread(async () => {
    const page = await fetchPage(bus, seq, window);
    if (page && holds(page, keyHash)) return page.records.map(entryFrom);
    if (!kept) return [];
    throw lostPage(bus, seq);
  });
}

/** The latest run of one saga. A log that is not whole cannot say that there is none. */
export async function findStored(bus: Bus, key: string): Promise<StoredSaga | undefined> {
  const partition = partitionOf(key, await countPartitions(bus));
  const { entries, loss } = await reread(() => salvageLog(bus, partition));
  const live = entries.get(key);
  if (live) return live;
  const pages = await findPages(bus, { partitions: [partition], key });
  const archived = (await Promise.all(pages.map((page) => entriesOn(bus, page)))).flat();
  const [latest] = archived.filter((entry) => entry.key === key).sort((a, b) => b.since - a.since);
  if (!latest && loss) throw new DataLoss(`saga ${key} is not in what is left of its log: ${loss}`);
  return latest;
}

/** Every definition that an engine has ever loaded, by its label, oldest version first. */
export async function readDefinitions(bus: Bus): Promise<Map<string, CatalogEntry>> {
  const labels = await reread(() => readLabels(bus));
  labels.sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  const entries = await Promise.all(labels.map((label) => reread(() => readCatalog(bus, label))));
  return new Map(entries.flatMap((entry, index) => (entry ? [[labels[index] as string, entry] as const] : [])));
}
