import { messageOf, type SkaldError } from "../../core/errors.js";
import type { ArchiveHead } from "../../core/page-links.js";
import type { Bus } from "../../transport/bus.js";
import { retryWhileUnavailable } from "../../transport/jetstream/api.js";
import { DataLoss } from "../data-loss.js";
import type { Log } from "../log/log.js";
import { Kind, recordOverheadBytes, type StoredSaga, wholeRecord } from "../log/records.js";
import { storeUnlessGone } from "../namespace.js";
import { ArchiveIndex } from "./archive-index.js";
import { ManifestDraft } from "./manifests.js";
import { writePage } from "./pages.js";
import { sagasPerManifest } from "./readers.js";

/** A look-up reads a whole page, so pages are small. */
const pageBytes = 64 * 1024;
/** Subscribers to ended sagas read the pages, so a page waits only briefly to fill. */
const pageLingerMs = 250;
/** A new owner reads the whole index, so its manifests wait longer, to be few. */
const maxManifestLingerMs = 30_000;

interface Flush {
  /** It is done once the log has forgotten this many sagas under this owner. */
  readonly count: number;
  readonly done: Promise<void>;
  readonly finish: () => void;
}

/**
 * One partition's share of the archive. An ended saga goes into a page, the page into the index, and only then is the
 * saga forgotten by the log. So at every moment a new owner finds it in the log or in the index.
 */
export class Archive {
  readonly index: ArchiveIndex;
  /** Why writes fail at present, if they do. */
  trouble: SkaldError | undefined;
  readonly #bus: Bus;
  readonly #log: Log;
  readonly #onForgotten: (entry: StoredSaga) => void;
  readonly #manifestLingerMs: number;
  readonly #ended: StoredSaga[] = [];
  #endedBytes = 0;
  #paged: StoredSaga[] = [];
  #draft: ManifestDraft | undefined;
  #forgetting = new Set<StoredSaga>();
  #forgottenCount = 0;
  /** Oldest first. */
  readonly #flushes: Flush[] = [];
  #pagedSince = 0;
  #timer: NodeJS.Timeout | undefined;
  #writing: Promise<void> | undefined;

  constructor(bus: Bus, log: Log, retentionMs: number, onForgotten: (entry: StoredSaga) => void) {
    this.#bus = bus;
    this.#log = log;
    this.#onForgotten = onForgotten;
    this.#manifestLingerMs = Math.min(maxManifestLingerMs, retentionMs / 10);
    this.index = new ArchiveIndex(bus, log, (message) => this.#store("index", message));
    log.signal.addEventListener("abort", () => {
      clearTimeout(this.#timer);
      for (const { finish } of this.#flushes.splice(0)) finish();
    });
  }

  /** Ended sagas that the log still has to keep. */
  get backlog(): number {
    return this.#ended.length + this.#paged.length;
  }

  isForgetting(entry: StoredSaga): boolean {
    return this.#forgetting.has(entry);
  }

  add(entry: StoredSaga): void {
    this.#ended.push(entry);
    this.#endedBytes += entry.journalBytes + recordOverheadBytes;
    if (this.#endedBytes >= pageBytes) void this.#write();
    else this.#arm();
  }

  /** Has the log forget all that waits now. Sagas that end meanwhile are not waited for, since under load some always do. */
  flush(): Promise<void> {
    if (this.backlog === 0 || this.#log.signal.aborted) return Promise.resolve();
    const count = this.#forgottenCount + this.backlog;
    const last = this.#flushes.at(-1);
    if (last?.count === count) return last.done;
    let finish!: () => void;
    const done = new Promise<void>((resolve) => {
      finish = resolve;
    });
    this.#flushes.push({ count, done, finish });
    void this.#write();
    return done;
  }

  get #head(): ArchiveHead {
    return this.#log.checkpoint.archive;
  }

  #arm(): void {
    if (this.backlog === 0 || this.#log.signal.aborted) return;
    this.#timer ??= setTimeout(() => void this.#write(), pageLingerMs);
  }

  #write(): Promise<void> {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#writing ??= this.#drain()
      .catch((error) => this.#log.close(error))
      .finally(() => {
        this.#writing = undefined;
        // A flush may have come just after the last round.
        if (this.#flushes.length > 0) void this.#write();
        else this.#arm();
      });
    return this.#writing;
  }

  async #drain(): Promise<void> {
    do {
      if (this.#ended.length > 0) await this.#writePage();
      const due =
        this.#flushes.length > 0 ||
        this.#paged.length >= sagasPerManifest ||
        performance.now() - this.#pagedSince >= this.#manifestLingerMs;
      if (due && this.#draft) await this.#writeManifest(this.#draft);
    } while (this.#flushes.length > 0 || this.#endedBytes >= pageBytes);
  }

  async #writePage(): Promise<void> {
    let count = 0;
    let bytes = 0;
    while (count < this.#ended.length && bytes < pageBytes) {
      bytes += (this.#ended[count++] as StoredSaga).journalBytes + recordOverheadBytes;
    }
    const entries = this.#ended.slice(0, count);
    const records = entries.map((entry) => wholeRecord(entry));
    const draft = this.#draft ?? new ManifestDraft(this.#head.newest);
    const page = { at: this.index.window.now, before: draft.newest, records };
    const seq = await writePage(this.#bus, page, (part) => this.#store("archive", part));
    this.#ended.splice(0, count);
    this.#endedBytes -= bytes;
    if (!this.#draft) this.#pagedSince = performance.now();
    draft.add([seq, page.at], records);
    this.#draft = draft;
    this.#paged.push(...entries);
  }

  async #writeManifest(draft: ManifestDraft): Promise<void> {
    const entries = this.#paged;
    const manifest = draft.finish();
    // The log still has these sagas, so the next owner can archive them again.
    const ends =
      manifest.pages.length > 1 ? [[manifest.pages[0] as number, manifest.at] as const, draft.newest] : [draft.newest];
    if ((await Promise.all(ends.map((page) => this.index.hasPage(page)))).includes(false)) {
      throw new Error("the archive has lost pages that were just written");
    }
    await this.index.add(manifest);
    this.#forgetting = new Set(entries);
    // The checkpoint first, so that the log never forgets a saga without naming its page.
    const named = this.#log.writeCheckpoint({ archive: { ...this.#head, newest: draft.newest } });
    await Promise.all(new Set([named, ...entries.map(({ key }) => this.#log.append([Kind.forget, key]))]));
    this.#forgetting.clear();
    for (const entry of entries) this.#onForgotten(entry);
    this.#paged = [];
    this.#draft = undefined;
    this.#forgottenCount += entries.length;
    while ((this.#flushes[0]?.count ?? Infinity) <= this.#forgottenCount) this.#flushes.shift()?.finish();
  }

  async #store(role: "archive" | "index", data: Uint8Array): Promise<number> {
    const subject = this.#bus.subjects[role](this.#log.partition);
    const seq = await retryWhileUnavailable(
      this.#log.signal,
      async () => {
        // An owner that was frozen or cut off must not store a page whose sagas its successor has erased since.
        if (role === "archive") await this.#log.proveOwner();
        return storeUnlessGone(this.#bus, role, subject, data);
      },
      (error) => {
        if (!this.trouble) this.#bus.logger.warn({ subject, error: messageOf(error) }, "the archive cannot be written");
        this.trouble = error;
      },
    ).catch((error) => {
      // An index that is gone is no loss: opening the partition again rebuilds it.
      throw role === "index" && error instanceof DataLoss ? new Error(error.message) : error;
    });
    this.trouble = undefined;
    return seq;
  }
}
