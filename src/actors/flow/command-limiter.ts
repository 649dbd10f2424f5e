import { setTimeout as sleep } from "node:timers/promises";
import type { CommandLimit } from "../../core/contract.js";
import { messageOf } from "../../core/errors.js";
import {
  type Account,
  freePermits,
  holdingsOf,
  isSpent,
  liveAccounts,
  nextLapse,
  type Permit,
} from "../../core/permits.js";
import { readAccounts, writeAccounts } from "../../persistence/flow.js";
import type { Bus, Subscription } from "../../transport/bus.js";
import { requestTimeoutMs } from "../../transport/jetstream/api.js";
import { Rerun } from "./rerun.js";

/** New permits are booked as if sent this much later, and dropped if the booking takes longer. */
const useWithinMs = requestTimeoutMs + 500;
const placeKeptMs = 2000;
const renewEveryMs = 500;
const retryMs = 200;
const drainWithinMs = 2000;

/** Gets this engine its permits for one limited command, from the quota that all engines share. */
export class CommandLimiter {
  /** Permits that may be used right now. There are some only during a call of `onPermits`. */
  spare = 0;
  /** How many attempts could leave if they had permits. */
  demand: () => number = () => 0;
  onPermits: () => void = () => {};
  readonly subject: string;
  readonly #bus: Bus;
  readonly #engine: string;
  readonly #limit: CommandLimit;
  readonly #booking = new Rerun(() => this.#bookOrWait());
  /** Unanswered permits by the subject of their reply, oldest first. */
  readonly #open = new Map<string, Permit[]>();
  /** Those of partitions that have moved away, whose replies only this still listens for. */
  readonly #leftBehind = new Map<Permit, Subscription>();
  #permits: Permit[] = [];
  #waiting: Account["waiting"];
  #trouble = "";

  constructor(bus: Bus, engine: string, subject: string, limit: CommandLimit) {
    this.#bus = bus;
    this.#engine = engine;
    this.subject = subject;
    this.#limit = limit;
  }

  /** Says that an attempt waits for a permit. */
  ask(): void {
    if (!this.#waiting) void this.#booking.now();
  }

  /** Another engine has changed the quota. */
  recheck(): void {
    if (this.#waiting) void this.#booking.now();
  }

  /** The quota may have lost this engine's account. */
  bookAgain(): void {
    if (this.#permits.length > 0) void this.#booking.now();
  }

  use(replySubject: string): void {
    const permit = { sentAt: Date.now(), answeredAt: undefined };
    this.spare--;
    this.#permits.push(permit);
    this.#open.set(replySubject, [...(this.#open.get(replySubject) ?? []), permit]);
  }

  answered(replySubject: string): void {
    const permit = this.#open.get(replySubject)?.shift();
    if (permit) this.#settle(permit, Date.now());
  }

  /** The last attempt reached no handler, so it counts against no limit. */
  refund(replySubject: string): void {
    const permit = this.#open.get(replySubject)?.pop();
    if (permit) this.#settle(permit, -Infinity);
  }

  /** Goes on listening for replies that a partition no longer takes, or their permits would be held to the end. */
  listenFor(replyPrefix: string): void {
    for (const [subject, permits] of this.#open) {
      if (!subject.startsWith(replyPrefix) || this.#bus.closed) continue;
      this.#open.delete(subject);
      // Replies do not say which attempt they answer, so only the last frees any.
      let awaited = permits.length;
      const onReply = (): void => {
        if (--awaited === 0) for (const permit of permits) this.#settle(permit, Date.now());
      };
      if (awaited === 0) continue;
      const subscription = this.#bus.subscribe(subject, onReply);
      for (const permit of permits) this.#leftBehind.set(permit, subscription);
    }
  }

  /** Waits briefly for the calls at work, so that the other engines get their permits at once. */
  async stop(): Promise<void> {
    const giveUpAt = performance.now() + drainWithinMs;
    const mustWait = (): boolean => this.#limit.concurrency !== undefined && this.#leftBehind.size > 0;
    while (mustWait() && this.#bus.connected && performance.now() < giveUpAt) await sleep(20);
    if (this.#bus.connected && (this.#permits.length > 0 || this.#waiting)) await this.#booking.now();
    this.#booking.stop();
    for (const subscription of this.#leftBehind.values()) subscription.unsubscribe();
  }

  #settle(permit: Permit, answeredAt: number): void {
    permit.answeredAt = answeredAt;
    this.#forget(permit);
    void this.#booking.now();
  }

  #forget(permit: Permit): void {
    this.#leftBehind.get(permit)?.unsubscribe();
    this.#leftBehind.delete(permit);
  }

  async #bookOrWait(): Promise<number> {
    try {
      const waitMs = await this.#book();
      this.#trouble = "";
      return waitMs;
    } catch (thrown) {
      const error = messageOf(thrown);
      if (error !== this.#trouble && this.#bus.connected) {
        this.#bus.logger.warn({ quota: this.subject, error }, "a limited command gets no permits");
      }
      this.#trouble = error;
      await sleep(retryMs);
      return 0;
    }
  }

  /** Writes this engine's account as it stands, with as many new permits as it needs and may have. */
  async #book(): Promise<number> {
    const [bus, engine, limit] = [this.#bus, this.#engine, this.#limit];
    const { seq, accounts } = await readAccounts(bus, this.subject);
    const now = Date.now();
    this.#dropSpent(now);
    const others = liveAccounts(accounts, now).filter((account) => account.engine !== engine);
    const demand = this.demand();
    const place = demand > 0 ? this.#renewedPlace(now) : undefined;
    const account = { engine, ...holdingsOf(limit, this.#permits, now), waiting: place };
    const count = Math.min(demand, freePermits(limit, account, others));
    const useBy = now + useWithinMs;
    const booked = [...this.#permits, ...Array<Permit>(count).fill({ sentAt: useBy, answeredAt: undefined })];
    const waiting = count === 0 ? place : demand > count ? { since: now, until: now + placeKeptMs } : undefined;
    const own = { engine, ...holdingsOf(limit, booked, now), waiting };
    const stored = accounts.find((account) => account.engine === engine);
    if (count > 0 || JSON.stringify(own) !== JSON.stringify(stored)) {
      if (!(await writeAccounts(bus, this.subject, [...others, own], seq))) return 10 * Math.random();
      bus.publish(bus.subjects.changed("permits"), Buffer.from(`${engine} ${this.subject}`));
    }
    this.#waiting = waiting;
    if (count === 0) {
      // An attempt that came during the write found this engine still in line, and so did not ask.
      if (!waiting) return this.demand() > 0 ? 0 : Infinity;
      return Math.min(renewEveryMs, Math.max(1, nextLapse([...others, own]) - Date.now()));
    }
    this.spare = Date.now() <= useBy ? count : 0;
    this.onPermits();
    this.spare = 0;
    // The next write puts the real times in the place of the booked ones.
    return 0;
  }

  #renewedPlace(now: number): Account["waiting"] {
    const waiting = this.#waiting;
    if (waiting && waiting.until - now > placeKeptMs / 2) return waiting;
    return { since: waiting?.since ?? now, until: now + placeKeptMs };
  }

  #dropSpent(now: number): void {
    const counts = (permit: Permit): boolean => !isSpent(this.#limit, permit, now);
    this.#permits = this.#permits.filter(counts);
    for (const permit of this.#leftBehind.keys()) if (!counts(permit)) this.#forget(permit);
    for (const [subject, permits] of this.#open) if (!permits.some(counts)) this.#open.delete(subject);
  }
}
