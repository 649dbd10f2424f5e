import type { Summary } from "../core/answer.js";
import { definitionLabel } from "../core/definition.js";
import type { SagaEvent } from "../core/events.js";
import type { SagaState } from "../core/state.js";
import type { Bus } from "../transport/bus.js";
import { api, retryWhileUnavailable, streamInfo } from "../transport/jetstream/api.js";
import { Archive } from "./archive/archive.js";
import { packDecision } from "./journal.js";
import { CommitRounds } from "./log/commit-rounds.js";
import { Log } from "./log/log.js";
import { replayLog } from "./log/reader.js";
import { decisionRecord, recordOverheadBytes, StoredSaga, wholeRecord } from "./log/records.js";

/** Below this much waste, copying sagas forward costs more than it saves. */
const slackBytes = 1024 * 1024;
/** Copies go out in slices, so that live sagas' decisions never queue behind many of them. */
const copySliceBytes = 128 * 1024;
const slicesPerPurge = 32;

/** Everything that one partition has stored, as its owner sees it. */
export class PartitionStore {
  readonly log: Log;
  readonly archive: Archive;
  /** Live sagas, and ended ones that the log still holds. An entry runs ahead of the log while its write is under way. */
  entries = new Map<string, StoredSaga>();
  readonly #bus: Bus;
  #trimmedAtSeq = 0;

  constructor(bus: Bus, partition: number, retentionMs: number, rounds = new CommitRounds(bus)) {
    this.#bus = bus;
    this.log = new Log(bus, rounds, partition);
    this.archive = new Archive(bus, this.log, retentionMs, (entry) => this.entries.delete(entry.key));
  }

  /** Fences the previous owner and reads all that it wrote. */
  async open(): Promise<void> {
    const { partition, signal } = this.log;
    const fenceSeq = await this.log.fence();
    const replay = async (): Promise<Map<string, StoredSaga>> => {
      try {
        return await replayLog(this.#bus, partition, fenceSeq, signal);
      } catch (error) {
        // A later owner may have trimmed our fence away, and then no replay would ever reach it.
        await this.log.append();
        throw error;
      }
    };
    [this.entries] = await Promise.all([retryWhileUnavailable(signal, replay), this.archive.load()]);
    // Had a later owner trimmed the log before we began, we would have read too little. This write would then fail.
    await this.log.append();
  }

  /** Journals one decision. `state` is what it leads to. */
  append(key: string, events: readonly SagaEvent[], state: SagaState, summary: Summary): Promise<void> {
    const bytes = packDecision(events);
    let entry = this.entries.get(key);
    const known = entry !== undefined;
    if (!entry) {
      entry = new StoredSaga(
        key,
        definitionLabel(state.saga, state.version, state.fingerprint),
        state.startedAt,
        state.ref,
      );
      entry.firstSeq = this.log.headSeq;
      this.entries.set(entry.key, entry);
    }
    entry.journal += bytes.toString("latin1");
    entry.summarize(summary);
    return this.log.append(known ? decisionRecord(entry, bytes) : wholeRecord(entry, bytes));
  }

  /** Periodic upkeep: notices a fence that no write has run into yet, and keeps the log in proportion to its sagas. */
  async maintain(): Promise<void> {
    const { log } = this;
    const { state } = await streamInfo(this.#bus, log.stream);
    if (log.idle && state.last_seq !== log.lastSeq) await log.append();
    await this.archive.expire();
    if (log.lastSeq === this.#trimmedAtSeq) return;
    const seq = log.lastSeq;
    const liveBytes = await this.#purge(state.first_seq);
    const { bytes, first_seq } = (await streamInfo(this.#bus, log.stream)).state;
    if (bytes > 2 * liveBytes + slackBytes && !log.trouble) {
      await this.#copyForward();
      await this.#purge(first_seq);
    }
    this.#trimmedAtSeq = seq;
  }

  /** Drops what no saga needs, and returns the size of what they do need. The head stays: writes compare against it. */
  async #purge(firstSeq: number): Promise<number> {
    let seq = this.log.headSeq;
    let liveBytes = 0;
    for (const entry of this.entries.values()) {
      seq = Math.min(seq, entry.firstSeq);
      liveBytes += entry.journal.length + recordOverheadBytes;
    }
    this.log.signal.throwIfAborted();
    if (seq > firstSeq) await api(this.#bus, `STREAM.PURGE.${this.log.stream}`, { seq });
    return liveBytes;
  }

  /** Copies pass through the same queue as decisions, so each holds exactly the decisions before it in the log. */
  async #copyForward(): Promise<void> {
    const before = this.log.headSeq;
    const entries = this.entries.values();
    for (let done = false, slices = 1; !done; slices++) {
      const copied: StoredSaga[] = [];
      const written = new Set<Promise<void>>();
      const seq = this.log.headSeq;
      for (let bytes = 0; bytes < copySliceBytes && !done; ) {
        const entry: StoredSaga | undefined = entries.next().value;
        done = !entry;
        // A copy behind the record that forgets a saga would bring it back.
        if (!entry || entry.firstSeq >= before || (entry.ended && this.archive.isForgetting(entry))) continue;
        copied.push(entry);
        written.add(this.log.append(wholeRecord(entry)));
        bytes += entry.journal.length + recordOverheadBytes;
      }
      await Promise.all(written);
      for (const entry of copied) entry.firstSeq = seq;
      // On a nearly full broker the copies need the room that the originals leave.
      if (slices % slicesPerPurge === 0) await this.#purge(0);
    }
  }
}
