// The slow way to learn what one partition has archived: from the pages themselves.

import { SkaldError } from "../../core/errors.js";
import { includesLink, type PageLink, type Remains } from "../../core/page-links.js";
import type { Stored } from "../../transport/jetstream/api.js";
import { readMessage } from "../../transport/jetstream/checked-reads.js";
import { readStream } from "../../transport/jetstream/read-stream.js";
import { Field } from "../log/records.js";
import { streamName } from "../namespace.js";
import { fetchFromAnyReplica } from "../replicas.js";
import { listCopies } from "./copies.js";
import { ManifestDraft } from "./manifests.js";
import { fetchPage, hasPage, isLinked, type Page, pageEndingWith } from "./pages.js";
import { type ArchiveSource, lostPage, sagasPerManifest } from "./readers.js";

/** One read of a partition's pages. It throws `DataLoss` unless their links lead from each tip back to expiry, or to a forgiven page. */
export class PageScan {
  readonly #source: ArchiveSource;
  readonly #required: readonly PageLink[];
  readonly #forgiven: readonly PageLink[] | "all";
  /** Each page's time, by its sequence. */
  readonly #seen = new Map<number, Page["at"]>();
  readonly #tips = new Map<number, PageLink>();
  readonly #lost: PageLink[] = [];

  constructor(source: ArchiveSource, { tips, forgiven }: Remains | { tips: Remains["tips"]; forgiven: "all" }) {
    this.#source = source;
    this.#required = tips;
    this.#forgiven = forgiven;
  }

  /** Once all is read: what a later scan must find, so that it has no less than this one. */
  get remains(): Remains {
    const forgiven = this.#forgiven === "all" ? this.#lost : this.#forgiven;
    return {
      tips: [...this.#tips.values()].filter((link) => this.#isDue(link)),
      forgiven: forgiven.filter((link) => this.#isDue(link) && !this.#hasSeen(link)),
    };
  }

  /** Oldest first. */
  async *pages(): AsyncGenerator<Page> {
    let newestSeq = 0;
    for (const tip of this.#required) if (await this.#isThere(tip)) newestSeq = Math.max(newestSeq, tip[0]);
    for await (const page of pagesOf(this.#source, newestSeq)) {
      const { seq, at, before } = page;
      if (before) {
        await this.#requireSeen(before);
        if (this.#hasSeen(before)) this.#tips.delete(before[0]);
      }
      this.#seen.set(seq, at);
      // A page of format 1 has no time, and so a link only if a checkpoint has given it one.
      const link = at === undefined ? this.#required.find(([tip]) => tip === seq) : ([seq, at] as const);
      if (link) this.#tips.set(seq, link);
      yield page;
    }
    for (const tip of this.#required) await this.#requireSeen(tip);
  }

  /** The pages, gathered into new manifests. */
  async *drafts(): AsyncGenerator<ManifestDraft> {
    const { window } = this.#source;
    let draft = new ManifestDraft([0, 0]);
    for await (const page of this.pages()) {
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

  #isDue([seq, at]: PageLink): boolean {
    return seq !== 0 && this.#source.window.mustKeep(at);
  }

  /** A replica that kept writes which the cluster dropped has other pages at the same sequences. */
  #hasSeen(link: PageLink): boolean {
    return this.#seen.has(link[0]) && isLinked({ at: this.#seen.get(link[0]) }, link);
  }

  async #isThere(link: PageLink): Promise<boolean> {
    if (!this.#isDue(link) || includesLink(this.#lost, link)) return false;
    const { bus } = this.#source;
    if (await hasPage(bus, link)) return true;
    if (this.#forgiven !== "all" && !includesLink(this.#forgiven, link)) throw lostPage(bus, link[0]);
    this.#lost.push(link);
    return false;
  }

  async #requireSeen(link: PageLink): Promise<void> {
    if (this.#hasSeen(link) || !(await this.#isThere(link))) return;
    throw new SkaldError(
      "unavailable",
      `a replica of ${streamName(this.#source.bus, "archive")} lacks page ${link[0]}`,
    );
  }
}

/** A partition's pages up to at least one sequence, oldest first. A page that an erasure has rewritten is in its old place. */
async function* pagesOf({ bus, partition, window, signal }: ArchiveSource, newestSeq: number): AsyncGenerator<Page> {
  const stream = streamName(bus, "archive");
  const subject = bus.subjects.archive(partition);
  const rewritten = new Set((await listCopies(bus, partition, signal)).map(({ page }) => page));
  const due = [...rewritten].sort((a, b) => b - a);
  async function* rewrittenUpTo(seq: number): AsyncGenerator<Page> {
    while (due.length > 0 && (due.at(-1) as number) <= seq) {
      const page = await fetchPage(bus, due.pop() as number, window);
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
