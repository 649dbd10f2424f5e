import pLimit from "p-limit";
import { SkaldError } from "../../core/errors.js";
import { type ArchiveHead, type PageLink, type Remains, remainsIn } from "../../core/page-links.js";
import type { Bus } from "../../transport/bus.js";
import { Code, hasCode, retryWhileUnavailable, streamInfo } from "../../transport/jetstream/api.js";
import { readMessage } from "../../transport/jetstream/checked-reads.js";
import { DataLoss } from "../data-loss.js";
import type { Log } from "../log/log.js";
import { entryFrom, type StoredSaga } from "../log/records.js";
import { requireStream, streamName } from "../namespace.js";
import { fetchFromAnyReplica, readAnyReplica } from "../replicas.js";
import { fetchAmendment } from "./amendments.js";
import { KeyIndex, type ManifestRef } from "./key-index.js";
import { hashOf, holds, type Manifest, packManifest, packMarker, pagesWith, unpackManifest } from "./manifests.js";
import { PageScan } from "./page-scan.js";
import { fetchPage, type Page } from "./pages.js";
import { type ArchiveSource, lostPage, readManifests, requirePage } from "./readers.js";
import { ArchiveWindow } from "./retention.js";

const cachedMessages = 16;

/** An owner's knowledge of which sagas its partition has archived. */
export class ArchiveIndex {
  /** The pages that look-ups have found lost, each with one of its keys' hashes. Their ids are refused meanwhile. */
  readonly #lost = new Map<number, { readonly at: number; readonly hash: number }>();
  readonly #bus: Bus;
  readonly #log: Log;
  readonly #storeInIndex: (message: Uint8Array) => Promise<number>;
  readonly #manifests = new Map<number, Promise<Manifest | undefined>>();
  readonly #pages = new Map<number, Promise<Page | undefined>>();
  readonly #fewAtOnce = pLimit(4);
  #keys = new KeyIndex();
  #window!: ArchiveWindow;

  constructor(bus: Bus, log: Log, storeInIndex: (message: Uint8Array) => Promise<number>) {
    this.#bus = bus;
    this.#log = log;
    this.#storeInIndex = storeInIndex;
  }

  get window(): ArchiveWindow {
    return this.#window;
  }

  get damage(): DataLoss | undefined {
    for (const [seq, { at }] of this.#lost) if (this.#window.mustKeep(at)) return lostPage(this.#bus, seq);
    return undefined;
  }

  /** Call after the log's fence. Reads the index, or rebuilds it, and returns the head for the next checkpoint. */
  load(head: ArchiveHead | undefined): Promise<ArchiveHead> {
    return this.#loadBy(async () => (head && (await this.#read(head)) ? head : this.#rebuild(remainsIn(head))));
  }

  /** As `load`, but goes on without the pages that an audit found lost. Any other page that is missing is a loss that nobody has seen yet. */
  loadRemains(audited: Remains): Promise<ArchiveHead> {
    return this.#loadBy(() => this.#rebuild(audited));
  }

  /** Forgets what has expired. Throws `DataLoss` if more than that has gone. */
  async review(newest: PageLink): Promise<void> {
    this.#manifests.clear();
    this.#pages.clear();
    await this.#look();
    if (this.#window.lastSeq < newest[0]) await requirePage(this.#source, newest);
    await this.#expire();
    await this.#reviewLost();
  }

  async add(manifest: Manifest): Promise<void> {
    this.#learn(await this.#storeInIndex(packManifest(manifest)), manifest);
  }

  async hasPage(link: PageLink): Promise<boolean> {
    try {
      await retryWhileUnavailable(this.#log.signal, () => requirePage(this.#source, link));
      return true;
    } catch (error) {
      if (error instanceof DataLoss) return false;
      throw error;
    }
  }

  /** Every page that some replica has, oldest first. */
  pages(head: ArchiveHead): AsyncGenerator<Page> {
    return new PageScan(this.#source, { ...remainsIn(head), forgiven: "all" }).pages();
  }

  /** False is certain. */
  mayHold(key: string): boolean {
    return this.#keys.find(hashOf(key)).length > 0;
  }

  async find(key: string): Promise<StoredSaga | undefined> {
    const hash = hashOf(key);
    const read = new Set<ManifestRef>();
    let found: StoredSaga | undefined;
    // The index is asked again after each wait, in which the saga may have run and been archived.
    for (;;) {
      const ref = this.#keys.find(hash).find((candidate) => !read.has(candidate));
      if (!ref) return found;
      read.add(ref);
      for (const { records } of await this.#pagesWith(hash, ref)) {
        const record = records.findLast((candidate) => candidate[1] === key);
        const entry = record && entryFrom(record);
        if (entry && !(found && found.since > entry.since)) found = entry;
      }
    }
  }

  get #source(): ArchiveSource {
    return { bus: this.#bus, partition: this.#log.partition, window: this.#window, signal: this.#log.signal };
  }

  #loadBy(learn: () => Promise<ArchiveHead>): Promise<ArchiveHead> {
    return retryWhileUnavailable(this.#log.signal, async () => {
      await this.#look();
      const head = await learn();
      await requirePage(this.#source, head.newest);
      await this.#expire();
      return head;
    });
  }

  async #look(): Promise<void> {
    this.#window = new ArchiveWindow(await requireStream(this.#bus, "archive"));
  }

  /** False if no replica of the index is whole. */
  async #read(head: ArchiveHead): Promise<boolean> {
    const stream = streamName(this.#bus, "index");
    const to = await this.#storeInIndex(packMarker());
    try {
      // An index that was made again has started its sequences again.
      if (to < head.indexFrom) throw new DataLoss(`${stream} has lost its end`);
      await readAnyReplica(this.#bus, stream, async () => {
        this.#keys = new KeyIndex();
        for await (const manifests of readManifests(this.#source, head, to)) {
          for (const { seq, manifest } of manifests) this.#learn(seq, manifest);
        }
      });
      return true;
    } catch (error) {
      if (!(error instanceof DataLoss)) throw error;
      const fields = { partition: this.#log.partition, error: error.message };
      this.#bus.logger.warn(fields, "the index is being rebuilt from the archive");
      return false;
    }
  }

  #rebuild(required: Remains): Promise<ArchiveHead> {
    return readAnyReplica(this.#bus, streamName(this.#bus, "archive"), async () => {
      const indexFrom = await this.#storeInIndex(packMarker());
      let newest: PageLink = [0, 0];
      const scan = new PageScan(this.#source, required);
      this.#keys = new KeyIndex();
      for await (const draft of scan.drafts()) {
        await this.add({ ...draft.finish(), rebuild: indexFrom });
        ({ newest } = draft);
      }
      const { tips, forgiven } = scan.remains;
      return { newest, indexFrom, forgiven, tips: tips.filter(([seq]) => seq !== newest[0]) };
    });
  }

  #learn(seq: number, { pages, at, keyHashes }: Manifest): void {
    this.#keys.add({ seq, firstPage: [pages[0] as number, at], lastPageSeq: pages.at(-1) as number }, keyHashes);
  }

  async #expire(): Promise<void> {
    const window = this.#window;
    const oldest = this.#keys.oldest(({ firstPage: [, at] }) => window.mustKeep(at))?.firstPage;
    // The leader may be the one damaged replica.
    if (oldest && oldest[0] < window.firstSeq) await requirePage(this.#source, oldest);
    // The stream's beginning proves nothing of a page that an erasure has rewritten, which lives on in its copy.
    const kept = this.#keys.oldest(({ firstPage: [, at] }) => window.mayKeep(at))?.firstPage;
    this.#keys.expireBefore(Math.min(window.firstSeq, kept?.[0] ?? Infinity));
  }

  async #pagesWith(hash: number, { seq, firstPage: [, at] }: ManifestRef): Promise<Page[]> {
    const manifest = await this.#cached(this.#manifests, seq, () => this.#fetchManifest(seq));
    const seqs = manifest ? pagesWith(manifest, "keyHashes", hash) : [];
    if (seqs.length === 0 && (await this.#isMissed(at))) {
      // The next owner, which may be this engine again, rebuilds the index.
      const damaged = new SkaldError("unavailable", `${streamName(this.#bus, "index")} has lost message ${seq}`);
      this.#log.close(damaged);
      throw damaged;
    }
    const pages: Page[] = [];
    for (const pageSeq of seqs) {
      if (pageSeq < this.#window.firstSeq && !this.#window.mayKeep(at)) continue;
      const page = await this.#cached(this.#pages, pageSeq, () => fetchPage(this.#bus, pageSeq, this.#window));
      if (page && holds(page, hash)) {
        pages.push(page);
        this.#lost.delete(pageSeq);
      } else if (await this.#isMissed(at)) this.#refuseLost(pageSeq, at, hash);
    }
    return pages;
  }

  /** A page comes back with a whole replica, or with a restore. One that is still lost is damage enough, so this stops there. */
  async #reviewLost(): Promise<void> {
    const bus = this.#bus;
    for (const [seq, { at, hash }] of this.#lost) {
      if (this.#window.mustKeep(at)) {
        // Asked first, since a search of every replica is too slow to be repeated at each review.
        const lastPart = (await fetchAmendment(bus, seq)).amendment?.copy.at(-1) ?? seq;
        const shown = await readMessage(bus, streamName(bus, "archive"), { seq: lastPart });
        const page = shown && (await fetchPage(bus, seq, this.#window));
        if (!page || !holds(page, hash)) return;
      }
      this.#lost.delete(seq);
    }
  }

  #refuseLost(pageSeq: number, at: number, hash: number): never {
    const loss = lostPage(this.#bus, pageSeq);
    if (!this.damage) this.#bus.logger.error({ error: loss.message }, "the archive is damaged");
    this.#lost.set(pageSeq, { at, hash });
    this.#pages.delete(pageSeq);
    throw new SkaldError("unavailable", `${loss.message}, so this id is refused`);
  }

  /** Whether a message of that time should be there, even under a retention that was shortened a moment ago. */
  async #isMissed(at: number): Promise<boolean> {
    const info = await streamInfo(this.#bus, streamName(this.#bus, "archive"));
    return new ArchiveWindow(info).mustKeep(at);
  }

  async #fetchManifest(seq: number): Promise<Manifest | undefined> {
    const stream = streamName(this.#bus, "index");
    const stored = await fetchFromAnyReplica(this.#bus, stream, seq).catch((error) => {
      if (!hasCode(error, Code.noStream)) throw error;
    });
    return stored ? unpackManifest(stored.data, stream) : undefined;
  }

  #cached<T>(cache: Map<number, Promise<T>>, seq: number, fetch: () => Promise<T>): Promise<T> {
    let value = cache.get(seq);
    if (!value) {
      if (cache.size >= cachedMessages) cache.delete(cache.keys().next().value as number);
      value = this.#fewAtOnce(fetch);
      value.catch(() => cache.delete(seq));
      cache.set(seq, value);
    }
    return value;
  }
}
