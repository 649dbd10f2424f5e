// The two ways to learn what one partition has archived. Each ends by throwing `DataLoss` unless all of it was there.
import type { Bus } from "../../transport/bus.js";
import { fetchMessage, type Stored } from "../../transport/jetstream/api.js";
import { readStream } from "../../transport/jetstream/read-stream.js";
import { DataLoss } from "../data-loss.js";
import { streamName } from "../namespace.js";
import { fetchFromAnyReplica } from "../replicas.js";
import type { ArchiveHead, PageLink } from "./links.js";
import { type Note, NoteDraft, unpackNote } from "./notes.js";
import { fetchPage, pageEndingWith } from "./pages.js";
import type { ArchiveWindow } from "./retention.js";

export const sagasPerNote = 400;

export interface ArchiveSource {
  readonly bus: Bus;
  readonly partition: number;
  readonly window: ArchiveWindow;
  readonly signal?: AbortSignal;
}

/** The quick way: the index's notes up to its sequence `to`. They must lead from the newest page back to expiry. */
export async function* readNotes(
  { bus, partition, window, signal }: ArchiveSource,
  { newest, indexFrom }: ArchiveHead,
  to: number,
): AsyncGenerator<{ seq: number; note: Note }[]> {
  const stream = streamName(bus, "index");
  const links = new Map<number, PageLink>();
  const range = { from: indexFrom, to, subject: bus.subjects.index(partition), signal };
  for await (const chunk of readStream(bus, stream, range)) {
    const notes = chunk.flatMap(({ seq, data }) => {
      const note = unpackNote(data, stream);
      return note ? [{ seq, note }] : [];
    });
    for (const { note } of notes) links.set(note.pages.at(-1) as number, note.before);
    yield notes;
  }
  for (let [seq, at] = newest; seq !== 0 && window.mustKeep(at); ) {
    const before = links.get(seq);
    if (!before) throw new DataLoss(`${stream} has lost its note on page ${seq}`);
    links.delete(seq);
    [seq, at] = before;
  }
}

/** The slow way: notes made anew from the archive's own pages. */
export async function* scanArchive(source: ArchiveSource, newest: PageLink): AsyncGenerator<NoteDraft> {
  const { bus, partition, window, signal } = source;
  const stream = streamName(bus, "archive");
  const subject = bus.subjects.archive(partition);
  const seen: number[] = [];
  const requireSeen = ([seq, at]: PageLink): void => {
    if (seq !== 0 && window.mustKeep(at) && seen.lastIndexOf(seq) < 0) throw lostPage(bus, seq);
  };
  await requirePage(source, newest);
  const last = await fetchMessage(bus, stream, { last_by_subj: subject });
  const to = Math.max(last?.seq ?? 0, window.mustKeep(newest[1]) ? newest[0] : 0);
  const fetchPart = async (seq: number): Promise<Stored | undefined> =>
    seq < window.firstSeq ? undefined : fetchFromAnyReplica(bus, stream, seq);
  let draft = new NoteDraft([0, 0]);
  for await (const chunk of readStream(bus, stream, { to, subject, signal })) {
    for (const message of chunk) {
      const page = await pageEndingWith(bus, message, fetchPart);
      if (!page) continue;
      if (page.before) requireSeen(page.before);
      seen.push(page.seq);
      // A page of format 1 was written after its sagas ended.
      draft.add([page.seq, page.at ?? Math.min(page.records[0]?.[5] ?? 0, window.now)], page.records);
      if (draft.sagas < sagasPerNote) continue;
      yield draft;
      draft = new NoteDraft(draft.newest);
    }
  }
  requireSeen(newest);
  if (draft.sagas > 0) yield draft;
}

/** The time tells the page from another that took its sequence after the archive lost its tail. */
export async function requirePage({ bus, window }: ArchiveSource, [seq, at]: PageLink): Promise<void> {
  if (seq === 0 || !window.mustKeep(at)) return;
  const page = await fetchPage(bus, seq);
  if (!page || (page.at ?? at) !== at) throw lostPage(bus, seq);
}

export function lostPage(bus: Bus, seq: number): DataLoss {
  return new DataLoss(`${streamName(bus, "archive")} has lost page ${seq}, whose ended sagas could run again`);
}
