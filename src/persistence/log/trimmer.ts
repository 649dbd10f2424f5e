import pLimit from "p-limit";
import type { Bus } from "../../transport/bus.js";
import { streamInfo } from "../../transport/jetstream/api.js";
import { type StreamInfo, trimStream } from "../../transport/jetstream/streams.js";
import type { Log } from "./log.js";
import { recordOverheadBytes, type StoredSaga, wholeRecord } from "./records.js";

/** Below this much waste, copying sagas forward costs more than it saves. */
const slackBytes = 1024 * 1024;
/** Copies go out in slices, so that live sagas' decisions never queue behind many of them. */
const copySliceBytes = 128 * 1024;
const slicesPerPurge = 32;

type Entries = ReadonlyMap<string, StoredSaga>;

/** Keeps a log in proportion to its sagas, and writes them again from memory when the log has lost some. */
export class Trimmer {
  readonly #bus: Bus;
  readonly #log: Log;
  readonly #isForgetting: (entry: StoredSaga) => boolean;
  readonly #inTurn = pLimit(1);
  #trimmedAtNews = -1;
  /** How large the log may be, by its sagas at the last trim. Checkpoints make it grow even while they only wait. */
  #allowedBytes = slackBytes;
  #mustRewrite = false;

  constructor(bus: Bus, log: Log, isForgetting: (entry: StoredSaga) => boolean) {
    this.#bus = bus;
    this.#log = log;
    this.#isForgetting = isForgetting;
  }

  /** Has the next trim write every saga again. */
  rewrite(): void {
    this.#mustRewrite = true;
  }

  trim(entries: Entries, state: StreamInfo["state"]): Promise<void> {
    // The state is out of date if the log is being written again.
    return this.#inTurn.activeCount > 0 ? Promise.resolve() : this.#inTurn(() => this.#trim(entries, state));
  }

  /** Drops every record that the log has now, so that nothing is left of the sagas that it has forgotten. */
  dropAll(entries: Entries): Promise<void> {
    return this.#inTurn(async () => {
      const log = this.#log;
      await log.append();
      const { headSeq } = log;
      // A saga that is just being forgotten is not copied, and holds the floor down until it is gone.
      do {
        await this.copyForward(entries);
        await this.#purge(entries);
      } while (log.durableFloor < headSeq);
    });
  }

  async #trim(entries: Entries, state: StreamInfo["state"]): Promise<void> {
    const { first_seq, last_seq, num_deleted } = state;
    const log = this.#log;
    // A full broker takes no checkpoint, so there goes only what an earlier one allows.
    if (log.trouble?.storageFull && last_seq === log.lastSeq)
      return trimStream(this.#bus, log.stream, log.durableFloor);
    const holed = first_seq > log.checkpoint.floor || num_deleted > 0;
    if (holed || this.#mustRewrite) {
      // Fails if it was a later owner's trim. Otherwise it gives the log a head again.
      await log.append();
      if (holed)
        this.#bus.logger.error({ stream: log.stream }, "a log has lost messages, and is written again from memory");
      await this.copyForward(entries);
      await this.#purge(entries);
      this.#mustRewrite = false;
    } else if (log.newsAppended !== this.#trimmedAtNews || state.bytes > this.#allowedBytes) {
      const appended = log.newsAppended;
      this.#allowedBytes = 2 * (await this.#purge(entries, first_seq)) + slackBytes;
      const { bytes } = (await streamInfo(this.#bus, log.stream)).state;
      if (bytes > this.#allowedBytes && !log.trouble) {
        await this.copyForward(entries);
        await this.#purge(entries);
      }
      this.#trimmedAtNews = appended;
    }
  }

  /** Copies pass through the same queue as decisions, so each holds exactly the decisions before it in the log. */
  async copyForward(all: Entries, purging = true): Promise<void> {
    const log = this.#log;
    const before = log.headSeq;
    const entries = all.values();
    for (let done = false, slices = 1; !done; slices++) {
      const copied: StoredSaga[] = [];
      const written = new Set<Promise<void>>();
      const seq = log.headSeq;
      for (let bytes = 0; bytes < copySliceBytes && !done; ) {
        const entry: StoredSaga | undefined = entries.next().value;
        done = !entry;
        // A copy behind the record that forgets a saga would bring it back.
        if (!entry || entry.firstSeq >= before || (entry.ended && this.#isForgetting(entry))) continue;
        copied.push(entry);
        written.add(log.append(wholeRecord(entry)));
        bytes += entry.journalBytes + recordOverheadBytes;
      }
      await Promise.all(written);
      for (const entry of copied) entry.firstSeq = seq;
      // On a nearly full broker the copies need the room that the originals leave.
      if (purging && slices % slicesPerPurge === 0) await this.#purge(all);
    }
  }

  /** Drops what no saga needs, and returns the size of what they do need. It writes nothing if `firstSeq` shows that to be gone. */
  async #purge(entries: Entries, firstSeq = 0): Promise<number> {
    const log = this.#log;
    let floor = log.headSeq;
    let liveBytes = 0;
    for (const entry of entries.values()) {
      floor = Math.min(floor, entry.firstSeq);
      liveBytes += entry.journalBytes + recordOverheadBytes;
    }
    // Only a write that has just gone through shows that this is still our log, and not one restored from a backup.
    if (floor > firstSeq) {
      await log.writeCheckpoint({ floor });
      await trimStream(this.#bus, log.stream, floor);
    }
    return liveBytes;
  }
}
