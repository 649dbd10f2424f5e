import { setTimeout as sleep } from "node:timers/promises";
import { participantOf } from "../../core/contract.js";
import { messageOf } from "../../core/errors.js";
import { isBefore, newestOfEachOwner } from "../../core/log-position.js";
import type { LogPosition } from "../../core/protocol.js";
import { storeNotice } from "../../persistence/notices.js";
import type { Bus, Subscription } from "../../transport/bus.js";
import { decode, encode } from "../../transport/codec.js";
import { isNoResponders } from "../../transport/requester.js";
import type { DatabaseReport, Head, Testimony } from "../../transport/testimony.js";
import { readPosition } from "../../transport/wire.js";
import type { Hearing } from "./hearing.js";

/** A witness says again at every question what it still knows, so only those long gone are forgotten. */
const maxHeard = 2048;

/** A partition that this engine owns. It has a hearing while it is served. */
interface Listener {
  readonly hearing: Hearing | undefined;
  hear(testimony: Testimony): void;
}

/**
 * Asks the participants how far they have seen each log reach, and tells them how far it has come since. Skald cannot
 * see that its broker was restored from a backup, but their databases remember.
 */
export class Witnesses {
  readonly #bus: Bus;
  readonly #listeners: ReadonlyMap<number, Listener>;
  readonly #inbox: string;
  readonly #subscription: Subscription;
  readonly #timer: NodeJS.Timeout;
  /** What this engine has seen itself, and what it has heard from others. */
  #remembered: readonly LogPosition[];
  #heard: readonly LogPosition[] = [];
  #round: { readonly heard: Promise<unknown>; readonly end: AbortController } | undefined;
  #askedAt = performance.now();
  #toldAt = performance.now();

  constructor(bus: Bus, listeners: ReadonlyMap<number, Listener>, remembered: readonly LogPosition[]) {
    this.#remembered = remembered;
    this.#bus = bus;
    this.#listeners = listeners;
    this.#inbox = bus.newInbox();
    this.#subscription = bus.subscribe(this.#inbox, (message) => {
      if (isNoResponders(message)) this.#round?.end.abort();
      else this.hear(decode(message.data) as unknown as Testimony);
    });
    this.#timer = setInterval(() => this.#askIfDue(), bus.timings.hearWitnessesMs);
  }

  get remembered(): readonly LogPosition[] {
    return this.#remembered;
  }

  /** An engine is a witness too, of the logs that it has owned. Each was checked against all that it remembered before. */
  remember(position: LogPosition): void {
    this.#remembered = [...this.#remembered.filter((earlier) => !isBefore(earlier, position)), position];
  }

  hear({ id, brief, positions: sent, databases }: Testimony): void {
    if (!Array.isArray(sent)) return;
    const positions = sent.map(readPosition);
    if (positions.length > 0) this.#heard = newestOfEachOwner([...this.#heard, ...positions]).slice(-maxHeard);
    for (const listener of this.#listeners.values()) listener.hear({ id, brief, positions, databases });
    // If the letter cannot be stored, the database says the same at the next question.
    for (const database of databases ?? []) this.#reportRestore(database).catch(() => {});
  }

  /** All that is known once the participants have had a moment to answer. */
  async ask(): Promise<LogPosition[]> {
    if (!this.#round) {
      const end = new AbortController();
      const heard = sleep(this.#bus.timings.hearWitnessesMs, undefined, { signal: end.signal })
        .catch(() => {})
        .finally(() => {
          this.#round = undefined;
        });
      this.#round = { heard, end };
      this.#askedAt = performance.now();
      this.#publish(false);
    }
    await this.#round.heard;
    return [...this.#remembered, ...this.#heard];
  }

  /** As `ask`, where a question that is under way may have been lost. */
  async askAnew(): Promise<LogPosition[]> {
    await this.#round?.heard;
    return this.ask();
  }

  stop(): void {
    clearInterval(this.#timer);
    this.#round?.end.abort();
    this.#subscription.unsubscribe();
  }

  #hearings(): Hearing[] {
    // In one order, so that the watermarks of two replicas cannot deadlock.
    return [...this.#listeners].sort(([a], [b]) => a - b).flatMap(([, { hearing }]) => hearing ?? []);
  }

  #askIfDue(): void {
    const { connected, timings } = this.#bus;
    const hearings = this.#hearings();
    for (const hearing of hearings) hearing.save();
    const now = performance.now();
    if (!connected || now - this.#toldAt < timings.tellWitnessesEveryMs) return;
    const waiting = hearings.some(({ awaited }) => awaited.length > 0);
    if (waiting || now - this.#askedAt >= timings.askWitnessesEveryMs) void this.ask();
    else if (hearings.some(({ hasNews }) => hasNews)) this.#publish(true);
  }

  #publish(brief: boolean): void {
    this.#toldAt = performance.now();
    const heads = this.#hearings().map((hearing) => hearing.tell(brief));
    try {
      this.#publishInParts(heads, brief);
    } catch (error) {
      this.#bus.logger.warn({ error: messageOf(error) }, "the participants could not be asked for their positions");
    }
  }

  /** A head grows with the number of commands, and an engine may own hundreds of partitions. */
  #publishInParts(heads: readonly Head[], brief: boolean): void {
    const bus = this.#bus;
    const question = encode({ heads, brief }, "json");
    if (question.length <= bus.maxPayload || heads.length < 2) {
      bus.publish(bus.subjects.survey("positions"), question, this.#inbox);
      return;
    }
    const half = heads.length >> 1;
    for (const part of [heads.slice(0, half), heads.slice(half)]) this.#publishInParts(part, brief);
  }

  async #reportRestore({ commands, forgotten: [position] }: DatabaseReport): Promise<void> {
    if (!position) return;
    for (const name of new Set(commands.map(participantOf))) {
      const letter = {
        letterId: `${name}-restored-${position.partition}-${position.epoch}-${position.seq}`,
        saga: name,
        id: "database",
        step: "",
        cause: "databaseRestored",
        next: "operator",
        at: Date.now(),
        message: `the database of ${name} has lost writes that it had committed, as after a restore. Run skald audit`,
      } as const;
      await storeNotice(this.#bus, letter);
      this.#bus.logger.error(letter, "a participant's database has gone back: dead letter");
    }
    for (const hearing of this.#hearings()) hearing.forgive(commands);
  }
}
