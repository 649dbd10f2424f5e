// The two ways to learn what one partition has archived. Each ends by throwing `DataLoss` unless all of it was there.

import { setImmediate as nextTurn } from "node:timers/promises";
import pLimit from "p-limit";
import { SkaldError } from "../../core/errors.js";
import type { Bus } from "../../transport/bus.js";
import type { Stored } from "../../transport/jetstream/api.js";
import { readMessage } from "../../transport/jetstream/checked-reads.js";
import { readStream } from "../../transport/jetstream/read-stream.js";
import { DataLoss } from "../data-loss.js";
import { Field } from "../log/records.js";
import { streamName } from "../namespace.js";
import { fetchFromAnyReplica } from "../replicas.js";
import { listCopies } from "./copies.js";
import type { ArchiveHead, PageLink } from "./links.js";
import { type Manifest, ManifestDraft, unpackManifest } from "./manifests.js";
import { fetchPage, hasPage, type Page, pageEndingWith } from "./pages.js";
import type { ArchiveWindow } from "./retention.js";

export const sagasPerManifest = 400;
const manifestsPerTurn = 200;
/** Partitions load side by side, and would otherwise all fill and seal their tables in one turn of the event loop. */
const oneReaderAtATime = pLimit(1);

export interface ArchiveSource {
  readonly bus: Bus;
  readonly partition: number;
  readonly window: ArchiveWindow;
  readonly signal?: AbortSignal;
}

/** The quick way: the index's manifests up to its sequence `to`. They must lead from the newest page back to expiry. */
export async function* readManifests(
  { bus, partition, window, signal }: ArchiveSource,
  { newest, indexFrom }: ArchiveHead,
  to: number,
): AsyncGenerator<{ seq: number; manifest: Manifest }[]> {
  const stream = streamName(bus, "index");
  const links = new Map<number, PageLink>();
  const range = { from: indexFrom, to, subject: bus.subjects.index(partition), signal };
  for await (const chunk of readStream(bus, stream, range)) {
    for (let first = 0; first < chunk.length; first += manifestsPerTurn) {
      await oneReaderAtATime(nextTurn);
      const manifests = chunk.slice(first, first + manifestsPerTurn).flatMap(({ seq, data }) => {
        const manifest = unpackManifest(data, stream);
        return manifest ? [{ seq, manifest }] : [];
      });
      for (const { manifest } of manifests) links.set(manifest.pages.at(-1) as number, manifest.before);
      yield manifests;
    }
  }
  for (let [seq, at] = newest; seq !== 0 && window.mustKeep(at); ) {
    const before = links.get(seq);
    if (!before) throw new DataLoss(`${stream} has lost its manifest of page ${seq}`);
    links.delete(seq);
    [seq, at] = before;
  }
}

/** Whether to go on without a page that no replica has. */
export type Forgive = (lost: PageLink) => boolean;

export function forgiving(head: ArchiveHead | undefined): Forgive {
  return ([seq, at]) => !!head?.forgiven.some((link) => link[0] === seq && link[1] === at);
}

/** The slow way: manifests made anew from the archive's own pages. */
export async function* scanArchive(
  source: ArchiveSource,
  newest: PageLink,
  forgive: Forgive,
): AsyncGenerator<ManifestDraft> {
  const { window } = source;
  let draft = new ManifestDraft([0, 0]);
  for await (const page of scanPages(source, newest, forgive)) {
    // A page of format 1 was written after its sagas ended.
    const at = page.at ?? Math.min(page.records[0]?.[Field.since] ?? 0, window.now);
    if (draft.sagas >= sagasPerManifest || (draft.sagas > 0 && at - draft.at > window.slackMs)) {
      yield draft;
      draft = new ManifestDraft(draft.newest);
    }
    draft.add([page.seq, at], page.records);
  }
  if (draft.sagas > 0) yield draft;
}

/** The partition's pages, oldest first. Their links must lead from the newest back to expiry. */
export async function* scanPages(source: ArchiveSource, newest: PageLink, forgive: Forgive): AsyncGenerator<Page> {
  const { bus, window } = source;
  const stream = streamName(bus, "archive");
  const seen: number[] = [];
  const isThere = async (link: PageLink): Promise<boolean> => {
    if (link[0] === 0 || !window.mustKeep(link[1])) return false;
    if (await hasPage(bus, link)) return true;
    if (forgive(link)) return false;
    throw lostPage(bus, link[0]);
  };
  const requireSeen = async (link: PageLink): Promise<void> => {
    if (link[0] === 0 || !window.mustKeep(link[1]) || seen.lastIndexOf(link[0]) >= 0 || !(await isThere(link))) return;
    throw new SkaldError("unavailable", `a replica of ${stream} lacks page ${link[0]}`);
  };
  const newestSeq = (await isThere(newest)) ? newest[0] : 0;
  for await (const page of pagesOf(source, newestSeq)) {
    if (page.before) await requireSeen(page.before);
    seen.push(page.seq);
    yield page;
  }
  await requireSeen(newest);
}

/** A partition's pages up to at least one sequence, oldest first. A page that an erasure has rewritten is in its old place. */
async function* pagesOf({ bus, partition, window, signal }: ArchiveSource, newestSeq: number): AsyncGenerator<Page> {
  const stream = streamName(bus, "archive");
  const subject = bus.subjects.archive(partition);
  const rewritten = new Set((await listCopies(bus, partition, signal)).map(({ page }) => page));
  const due = [...rewritten].sort((a, b) => b - a);
  async function* rewrittenUpTo(seq: number): AsyncGenerator<Page> {
    while (due.length > 0 && (due.at(-1) as number) <= seq) {
      const page = await fetchPage(bus, due.pop() as number);
      if (page) yield page;
    }
  }
  const last = await readMessage(bus, stream, { last_by_subj: subject });
  const to = Math.max(last?.seq ?? 0, rewritten.has(newestSeq) ? 0 : newestSeq);
  const fetchPart = async (seq: number): Promise<Stored | undefined> =>
    seq < window.firstSeq ? undefined : fetchFromAnyReplica(bus, stream, seq);
  for await (const chunk of readStream(bus, stream, { to, subject, signal })) {
    for (const message of chunk) {
      yield* rewrittenUpTo(message.seq);
      const page = !rewritten.has(message.seq) && (await pageEndingWith(bus, message, fetchPart));
      if (page) yield page;
    }
  }
  yield* rewrittenUpTo(Infinity);
}

export async function requirePage({ bus, window }: ArchiveSource, link: PageLink): Promise<void> {
  if (link[0] !== 0 && window.mustKeep(link[1]) && !(await hasPage(bus, link))) throw lostPage(bus, link[0]);
}

export function lostPage(bus: Bus, seq: number): DataLoss {
  return new DataLoss(`${streamName(bus, "archive")} has lost page ${seq}, whose ended sagas could run again`);
}
