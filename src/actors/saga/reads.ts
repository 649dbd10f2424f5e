import { setImmediate as nextTurn } from "node:timers/promises";
import pLimit from "p-limit";
import type { StoredSaga } from "../../persistence/log/records.js";
import type { PartitionStore } from "../../persistence/partition-store.js";

const shortJournalBytes = 4096;

/** Paces the reading of journals for requests, so that a burst of them does not hold many decoded at once. */
export class Reads {
  readonly #oneByOne = pLimit(1);
  readonly #fewAtOnce = pLimit(4);

  /** A long journal is read in a turn of the event loop of its own, in which the answer is made too. */
  turnFor(entry: StoredSaga | undefined): Promise<void> | undefined {
    return entry && entry.journalBytes > shortJournalBytes ? this.#oneByOne(() => nextTurn()) : undefined;
  }

  archived({ archive }: PartitionStore, key: string): Promise<StoredSaga | undefined> {
    return this.#fewAtOnce(() => archive.index.find(key));
  }
}
