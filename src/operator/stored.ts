// Reads the streams themselves, which needs no engine and disturbs none.
import { SkaldError } from "../core/errors.js";
import { hashesIn, hashOf, type PageNote, readIndex, readPage } from "../persistence/archive/format.js";
import { type CatalogEntry, readCatalog } from "../persistence/catalog.js";
import { peekLog } from "../persistence/log/reader.js";
import { entryFrom, type StoredSaga } from "../persistence/log/records.js";
import { partitionOf, readNamespace, streamName } from "../persistence/namespace.js";
import type { Bus } from "../transport/bus.js";
import { api, streamInfo } from "../transport/jetstream/api.js";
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
  if (bus.nats.info && !bus.nats.info.jetstream) {
    throw new SkaldError("notFound", "this nats-server runs without JetStream, so it holds no sagas");
  }
  return (await reread(() => readNamespace(bus))).partitions;
}

/** The index's notes that pass a test. Read it after the log: a saga leaves the log only once it is in the index. */
export async function findPages(bus: Bus, wanted: (note: PageNote) => boolean): Promise<PageNote[]> {
  return reread(async () => {
    const { messages, last_seq } = (await streamInfo(bus, streamName(bus, "index"))).state;
    const found: PageNote[] = [];
    if (messages === 0) return found;
    for await (const notes of readIndex(bus, "*", last_seq)) {
      // A note's bytes would keep its whole message alive.
      for (const note of notes) if (wanted(note)) found.push(note.with(1, new Uint8Array()) as PageNote);
    }
    return found;
  });
}

export async function entriesOn(bus: Bus, [seq]: PageNote): Promise<StoredSaga[]> {
  return (await reread(() => readPage(bus, seq))).map(entryFrom);
}

/** The latest run of one saga. */
export async function findStored(bus: Bus, key: string): Promise<StoredSaga | undefined> {
  const partition = partitionOf(key, await countPartitions(bus));
  const live = (await reread(() => peekLog(bus, partition))).get(key);
  if (live) return live;
  const hash = hashOf(key);
  const pages = await findPages(bus, (note) => hashesIn(note, "key").includes(hash));
  const entries = (await Promise.all(pages.map((note) => entriesOn(bus, note)))).flat();
  return entries.filter((entry) => entry.key === key).sort((a, b) => b.since - a.since)[0];
}

/** Every definition that an engine has ever loaded, by its label, oldest version first. */
export async function readDefinitions(bus: Bus): Promise<Map<string, CatalogEntry>> {
  const filter = { subjects_filter: bus.subjects.catalog("*.*.*") };
  type Info = { state: { subjects?: Record<string, number> } };
  const { state } = await reread(() => api<Info>(bus, `STREAM.INFO.${streamName(bus, "catalog")}`, filter));
  const labels = Object.keys(state.subjects ?? {}).map((subject) => subject.slice(bus.subjects.catalog("").length));
  labels.sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  const entries = await Promise.all(labels.map((label) => reread(() => readCatalog(bus, label))));
  return new Map(entries.flatMap((entry, index) => (entry ? [[labels[index] as string, entry] as const] : [])));
}
