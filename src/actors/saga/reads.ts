import { setImmediate as nextTurn } from "node:timers/promises";
import pLimit from "p-limit";
import type { SagaEvent } from "../../core/events.js";
import type { StoredSaga } from "../../persistence/log/records.js";
import type { PartitionStore } from "../../persistence/partition-store.js";

const shortJournalBytes = 4096;
const bytesPerTurn = 128 * 1024;

/** Paces the reading of journals for requests, so that a burst of them does not hold many decoded at once. */
export class Reads {
  readonly #oneByOne = pLimit(1);
  readonly #fewAtOnce = pLimit(4);
  #bytesRead = 0;
  #inspected: { readonly key: string; readonly events: WeakRef<SagaEvent[]> } | undefined;

  /** Only so many bytes of long journals are read in one turn of the event loop, in which their answers are made too. */
  turnFor(entry: StoredSaga | undefined): Promise<void> | undefined {
    if (!entry || entry.journalBytes <= shortJournalBytes) return undefined;
    return this.#oneByOne(async () => {
      this.#bytesRead += entry.journalBytes;
      if (this.#bytesRead < bytesPerTurn) return;
      this.#bytesRead = 0;
      await nextTurn();
    });
  }

  /** A long journal is inspected in pages. That of an ended saga is not read again for each, while memory allows. */
  async inspected(key: string, from: number, read: () => Promise<SagaEvent[]>): Promise<SagaEvent[]> {
    const kept = from > 0 && this.#inspected?.key === key ? this.#inspected.events.deref() : undefined;
    if (kept) return kept;
    const events = await read();
    this.#inspected = events.at(-1)?.type === "ended" ? { key, events: new WeakRef(events) } : undefined;
    return events;
  }

  /** After an erasure, which must reach what is kept here too. */
  forget(): void {
    this.#inspected = undefined;
  }

  archived({ archive }: PartitionStore, key: string): Promise<StoredSaga | undefined> {
    return this.#fewAtOnce(() => archive.index.find(key));
  }
}
