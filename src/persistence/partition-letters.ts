// The stream of dead letters has gaps by design, so it cannot prove itself whole. Each partition's checkpoint has a digest
// of that partition's letters instead. Where the stream does not add up to it, the journals say what is missing.

import pLimit from "p-limit";
import { SkaldError } from "../core/errors.js";
import { asPublished, storedForms } from "../core/letters.js";
import { sagaKey } from "../core/names.js";
import { type DeadLetter, isNotice } from "../core/protocol.js";
import { within } from "../runtime/maybe-promise.js";
import type { Bus } from "../transport/bus.js";
import { retryWhileUnavailable } from "../transport/jetstream/api.js";
import { readStuck, storeStuck } from "./archive/stuck.js";
import { deleteLetter, readLetters, storeLetter } from "./dead-letters.js";
import { findRaisedLetters } from "./journaled-letters.js";
import { digestOf, hashOfLetter, sumIn, sumOf } from "./letter-digest.js";
import { partitionOf } from "./namespace.js";
import type { PartitionStore } from "./partition-store.js";

export interface LetterReview {
  /** How many letters the stream has, of all partitions. */
  readonly read: number;
  /** Whether the stream added up to the digest. */
  readonly matched: boolean;
}

/** What one reading of the stream has shown of this partition. */
interface Reading {
  readonly read: number;
  /** The letters' hashes. */
  readonly found: Set<number>;
  /** Those that are older than the retention, and whose sagas have ended. */
  readonly expired: readonly (readonly [seq: number, hash: number])[];
  /** Those of stuck sagas that the archive does not repeat. */
  readonly uncopied: readonly DeadLetter[];
}

const oneSearchAtATime = pLimit(1);

/** One partition's share of the dead letters, apart from notices. */
export class PartitionLetters {
  readonly #bus: Bus;
  readonly #store: PartitionStore;
  readonly #partitions: number;
  readonly #fewAtOnce = pLimit(32);
  /** The hashes of the letters that the stream may have, and the digest lacks. */
  readonly #underway = new Set<number>();
  /** Those that the digest has gained during the present review, which its reading may lack. */
  #storedMeanwhile: Set<number> | undefined;
  /** The digest's, ahead of the checkpoint. There is none until a review, if the last owner kept none. */
  #sum: number | undefined;
  #lastCheckpoint: Promise<void> = Promise.resolve();
  #nextCheckpoint: Promise<void> | undefined;

  /** Call once the store is open. */
  constructor(bus: Bus, store: PartitionStore, partitions: number) {
    this.#bus = bus;
    this.#store = store;
    this.#partitions = partitions;
    this.#sum = sumIn(store.log.checkpoint.letters);
  }

  /** Resolves when the log would notice the letter's loss. Only then may the saga journal that it is sent. */
  async add(letter: DeadLetter): Promise<void> {
    const { signal } = this.#store.log;
    const hashed = hashOfLetter(letter);
    this.#underway.add(hashed);
    await this.#fewAtOnce(async () => {
      await retryWhileUnavailable(signal, () => storeLetter(this.#bus, letter));
      if (letter.next === "operator") await retryWhileUnavailable(signal, () => storeStuck(this.#bus, letter));
    });
    this.#underway.delete(hashed);
    this.#storedMeanwhile?.add(hashed);
    if (this.#sum !== undefined) this.#sum = sumOf([this.#sum, hashed]);
    await this.#writeDigest();
  }

  /** Stores again what the broker has lost, and deletes what has expired. One review must end before the next begins. */
  async review(): Promise<LetterReview> {
    const meanwhile = new Set<number>();
    this.#storedMeanwhile = meanwhile;
    try {
      const { read, found, expired, uncopied } = await this.#read();
      const present = (): number =>
        sumOf([...new Set([...found, ...meanwhile])].filter((hashed) => !this.#underway.has(hashed)));
      // An erasure, a restore of the log or a crash in the middle of `add` can also be the cause.
      const matched = present() === this.#sum;
      if (!matched) await oneSearchAtATime(() => this.#restore(found));
      try {
        await this.#copy(uncopied.filter((letter) => !this.#isRecent(letter)));
        // Makes the ends that were seen durable, and proves that no other owner knows better.
        if (expired.length > 0) await this.#store.log.append();
        for (const [seq, hashed] of expired) {
          await deleteLetter(this.#bus, seq);
          found.delete(hashed);
        }
      } finally {
        this.#sum = present();
        await this.#writeDigest();
      }
      return { read, matched };
    } finally {
      this.#storedMeanwhile = undefined;
    }
  }

  async #read(): Promise<Reading> {
    const { entries, archive, log } = this.#store;
    const { window } = archive.index;
    const [found, uncopied] = [new Set<number>(), new Map<number, DeadLetter>()];
    const expired: [number, number][] = [];
    let copied: Set<number> | undefined;
    let read = 0;
    for await (const chunk of readLetters(this.#bus, log.signal)) {
      read += chunk.length;
      for (const { seq, letter } of chunk) {
        if (isNotice(letter) || !this.#owns(letter)) continue;
        const hashed = hashOfLetter(letter);
        found.add(hashed);
        const ended = entries.get(sagaKey(letter.saga, letter.id))?.ended ?? true;
        if (ended && window.hasExpired(letter.at)) expired.push([seq, hashed]);
        if (letter.next !== "operator" || !window.mustKeep(letter.at)) continue;
        copied ??= await this.#readCopies();
        if (!copied.has(hashed)) uncopied.set(hashed, letter);
      }
    }
    return { read, found, expired, uncopied: [...uncopied.values()] };
  }

  async #readCopies(): Promise<Set<number>> {
    const copied = new Set<number>();
    for await (const letter of readStuck(this.#bus, this.#store.log.signal)) {
      if (this.#owns(letter)) copied.add(hashOfLetter(letter));
    }
    return copied;
  }

  /** Whether the present review's reading may have come too early for it. */
  #isRecent(letter: DeadLetter): boolean {
    const hashed = hashOfLetter(letter);
    return this.#underway.has(hashed) || !!this.#storedMeanwhile?.has(hashed);
  }

  #owns({ saga, id }: DeadLetter): boolean {
    return partitionOf(sagaKey(saga, id), this.#partitions) === this.#store.log.partition;
  }

  /** Adds what it stores to `found`. The next review finds out whether the archive still repeats them. */
  async #restore(found: Set<number>): Promise<void> {
    const isMissing = (letter: DeadLetter): boolean =>
      !storedForms(letter).some((form) => found.has(hashOfLetter(form)) || this.#isRecent(form));
    const stalled = (): Error => new SkaldError("unavailable", `${this.#store.log.stream} takes no writes`);
    for await (const raised of findRaisedLetters(this.#store, isMissing)) {
      // A journal runs ahead of the log, and a letter that has only just been raised is under way after this.
      // The wait is bounded, since the searches of other partitions are in line behind this one.
      await within(this.#store.log.append(), this.#bus.timings.logPatienceMs, stalled);
      if (!isMissing(raised)) continue;
      const letter = asPublished(raised);
      const { saga, id, step } = letter;
      await storeLetter(this.#bus, letter);
      found.add(hashOfLetter(letter));
      this.#bus.logger.error({ saga, id, step }, "the broker has lost a dead letter, which is stored again");
    }
  }

  async #copy(letters: readonly DeadLetter[]): Promise<void> {
    for (const letter of letters) {
      const { saga, id, step } = letter;
      await storeStuck(this.#bus, letter);
      this.#bus.logger.warn({ saga, id, step }, "the archive lacks a stuck saga's dead letter, which is stored again");
    }
  }

  /** A checkpoint is large, so the letters that are stored while one is on its way share the next. */
  #writeDigest(): Promise<void> {
    const { log } = this.#store;
    this.#nextCheckpoint ??= this.#lastCheckpoint.then(() => {
      this.#nextCheckpoint = undefined;
      const sum = this.#sum;
      if (sum !== undefined && sum !== sumIn(log.checkpoint.letters))
        this.#lastCheckpoint = log.writeCheckpoint({ letters: digestOf(sum) });
      return this.#lastCheckpoint;
    });
    return this.#nextCheckpoint;
  }
}
