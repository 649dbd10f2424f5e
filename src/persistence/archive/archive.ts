import pLimit from "p-limit";
import { messageOf, type SkaldError } from "../../core/errors.js";
import type { Bus } from "../../transport/bus.js";
import { msgpack } from "../../transport/codec.js";
import { retryWhileUnavailable, splitToFit, store, streamInfo } from "../../transport/jetstream/api.js";
import type { Log } from "../log/log.js";
import { entryFrom, recordOverheadBytes, type StoredSaga, type WholeRecord, wholeRecord } from "../log/records.js";
import { streamName } from "../namespace.js";
import { hashesIn, hashOf, noteOn, type PageNote, packArchivePart, packIndex, readIndex, readPage } from "./format.js";
import { KeyIndex } from "./key-index.js";

/** A look-up reads a whole page, so pages are small. */
const pageBytes = 64 * 1024;
/** Subscribers to ended sagas read the pages, so a page waits only briefly to fill. */
const pageLingerMs = 250;
/** A new owner reads the whole index, so its messages wait longer, to be few. */
const maxIndexLingerMs = 30_000;
const sagasPerIndexMessage = 400;
const cachedPages = 16;

/**
 * One partition's share of the archive. An ended saga goes into a page, the page into the index, and only then is the
 * saga forgotten by the log. So at every moment a new owner finds it in the log or in the index.
 */
export class Archive {
  /** Why writes fail at present, if they do. */
  trouble: SkaldError | undefined;
  readonly #bus: Bus;
  readonly #log: Log;
  readonly #onForgotten: (entry: StoredSaga) => void;
  readonly #indexLingerMs: number;
  readonly #index = new KeyIndex();
  readonly #pages = new Map<number, Promise<WholeRecord[]>>();
  readonly #fewAtOnce = pLimit(4);
  readonly #ended: StoredSaga[] = [];
  #endedBytes = 0;
  #paged: { note: PageNote; entries: StoredSaga[] }[] = [];
  #forgetting = new Set<StoredSaga>();
  #pagedCount = 0;
  #pagedSince = 0;
  #timer: NodeJS.Timeout | undefined;
  #writing: Promise<void> | undefined;

  constructor(bus: Bus, log: Log, retentionMs: number, onForgotten: (entry: StoredSaga) => void) {
    this.#bus = bus;
    this.#log = log;
    this.#onForgotten = onForgotten;
    this.#indexLingerMs = Math.min(maxIndexLingerMs, retentionMs / 10);
    log.signal.addEventListener("abort", () => clearTimeout(this.#timer));
  }

  /** Ended sagas that the log still has to keep. */
  get backlog(): number {
    return this.#ended.length + this.#pagedCount;
  }

  /** Call after the log's fence. Reading up to a message of our own proves that no replica's lag hid anything. */
  async load(): Promise<void> {
    const { partition, signal } = this.#log;
    const to = await this.#store(this.#bus.subjects.index(partition), packIndex([]));
    await retryWhileUnavailable(signal, async () => {
      for await (const notes of readIndex(this.#bus, partition, to, signal)) this.#learn(notes);
    });
  }

  /** False is certain. */
  mayHold(key: string): boolean {
    return this.#index.find(hashOf(key)).length > 0;
  }

  async find(key: string): Promise<StoredSaga | undefined> {
    const read = new Set<number>();
    let found: StoredSaga | undefined;
    // The index is asked again after each wait, in which the saga may have run and been archived.
    for (;;) {
      const seq = this.#index.find(hashOf(key)).find((candidate) => !read.has(candidate));
      if (seq === undefined) return found;
      read.add(seq);
      const record = (await this.#page(seq)).findLast((candidate) => candidate[1] === key);
      const entry = record && entryFrom(record);
      if (entry && !(found && found.since > entry.since)) found = entry;
    }
  }

  isForgetting(entry: StoredSaga): boolean {
    return this.#forgetting.has(entry);
  }

  add(entry: StoredSaga): void {
    this.#ended.push(entry);
    this.#endedBytes += entry.journal.length + recordOverheadBytes;
    if (this.#endedBytes >= pageBytes) void this.#write(false);
    else this.#arm();
  }

  /** Writes all that is waiting, so that the next owner need not write it again. */
  async flush(): Promise<void> {
    await this.#writing;
    await this.#write(true);
  }

  /** Forgets what the broker has dropped. */
  async expire(): Promise<void> {
    this.#pages.clear();
    this.#index.expireBefore((await streamInfo(this.#bus, streamName(this.#bus, "archive"))).state.first_seq);
  }

  #learn(notes: readonly PageNote[]): void {
    for (const note of notes) for (const hash of hashesIn(note, "key")) this.#index.add(hash, note[0]);
  }

  #page(seq: number): Promise<WholeRecord[]> {
    let page = this.#pages.get(seq);
    if (!page) {
      if (this.#pages.size >= cachedPages) this.#pages.delete(this.#pages.keys().next().value as number);
      page = this.#fewAtOnce(() => readPage(this.#bus, seq));
      page.catch(() => this.#pages.delete(seq));
      this.#pages.set(seq, page);
    }
    return page;
  }

  #arm(): void {
    if (this.backlog === 0 || this.#log.signal.aborted) return;
    this.#timer ??= setTimeout(() => void this.#write(false), pageLingerMs);
  }

  #write(everything: boolean): Promise<void> {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#writing ??= this.#drain(everything)
      .catch((error) => this.#log.close(error))
      .finally(() => {
        this.#writing = undefined;
        this.#arm();
      });
    return this.#writing;
  }

  async #drain(everything: boolean): Promise<void> {
    do {
      if (this.#ended.length > 0) await this.#writePage();
      const due =
        everything ||
        this.#pagedCount >= sagasPerIndexMessage ||
        performance.now() - this.#pagedSince >= this.#indexLingerMs;
      if (due && this.#pagedCount > 0) await this.#writeIndex();
    } while (this.#endedBytes >= (everything ? 1 : pageBytes));
  }

  async #writePage(): Promise<void> {
    let count = 0;
    let bytes = 0;
    while (count < this.#ended.length && bytes < pageBytes) {
      bytes += (this.#ended[count++] as StoredSaga).journal.length + recordOverheadBytes;
    }
    const entries = this.#ended.slice(0, count);
    const parts = splitToFit(this.#bus, msgpack.pack(entries.map((entry) => wholeRecord(entry))));
    let seq = 0;
    for (const part of parts) {
      seq = await this.#store(
        this.#bus.subjects.archive(this.#log.partition),
        packArchivePart(seq, part === parts.at(-1), part),
      );
    }
    this.#ended.splice(0, count);
    this.#endedBytes -= bytes;
    if (this.#pagedCount === 0) this.#pagedSince = performance.now();
    this.#paged.push({ note: noteOn(seq, entries), entries });
    this.#pagedCount += count;
  }

  async #writeIndex(): Promise<void> {
    const notes = this.#paged.map(({ note }) => note);
    const entries = this.#paged.flatMap((page) => page.entries);
    await this.#store(this.#bus.subjects.index(this.#log.partition), packIndex(notes));
    this.#learn(notes);
    this.#forgetting = new Set(entries);
    await Promise.all(new Set(entries.map(({ key }) => this.#log.append([2, key]))));
    this.#forgetting.clear();
    for (const entry of entries) this.#onForgotten(entry);
    this.#paged = [];
    this.#pagedCount = 0;
  }

  async #store(subject: string, data: Uint8Array): Promise<number> {
    const seq = await retryWhileUnavailable(
      this.#log.signal,
      () => store(this.#bus, subject, data),
      (error) => {
        if (!this.trouble) this.#bus.logger.warn({ subject, error: messageOf(error) }, "the archive cannot be written");
        this.trouble = error;
      },
    );
    this.trouble = undefined;
    return seq;
  }
}
