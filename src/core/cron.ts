// The ticks of a cron expression in a time zone.
import { Cron, CronPattern } from "croner";
import { messageOf, SkaldError } from "./errors.js";

const dayMs = 86_400_000;

/**
 * The library finds the next reading of a clock that fits the expression. When that reading occurs is settled here,
 * since the library's own answer near a change of the clocks depends on when it is asked, and may repeat or lose a tick.
 */
export class Ticks {
  readonly #readings: Cron;
  readonly #clock: Intl.DateTimeFormat;
  /** Such an expression is about time that passes, so it also ticks in an hour that the clocks repeat. */
  readonly #everyHour: boolean;

  constructor(cron: string, timeZone: string) {
    try {
      // The library would take text with a colon for a single date.
      if (typeof cron !== "string" || cron.includes(":")) throw new Error('write five fields, as in "0 9 * * MON"');
      this.#everyHour = new CronPattern(cron).hour.every(Boolean);
      this.#readings = new Cron(cron, { utcOffset: 0 });
    } catch (error) {
      throw new SkaldError("invalid", `cron is no cron expression: ${messageOf(error).replace("CronPattern: ", "")}`);
    }
    try {
      this.#clock = new Intl.DateTimeFormat("en-US", { timeZone: String(timeZone), timeZoneName: "longOffset" });
    } catch {
      throw new SkaldError("invalid", 'timeZone must name a time zone, such as "UTC" or "Europe/Berlin"');
    }
  }

  /** The first tick after a time, or Infinity. */
  after(time: number): number {
    const offset = this.#offsetAt(time);
    let reading = this.#readingAfter(time + offset);
    if (this.#everyHour) {
      const change = this.#changeWithin(time, Math.min(reading - offset, time + dayMs));
      if (change !== undefined) reading = this.#readingAfter(change + this.#offsetAt(change) - 1);
      const from = change ?? time;
      const tick = reading - this.#offsetAt(from);
      if (tick <= from + dayMs) return tick;
    }
    while (reading < Infinity && this.#firstAt(reading) <= time) reading = this.#readingAfter(reading);
    return reading < Infinity ? this.#firstAt(reading) : Infinity;
  }

  /** The last tick up to `limit`, given one that is no later than it. */
  lastUpTo(limit: number, known: number): number {
    if (this.after(known) > limit) return known;
    return firstWhere(known, limit, (time) => this.after(time) > limit);
  }

  /** The day in the zone, such as "2030-01-31". */
  dateAt(time: number): string {
    return new Date(time + this.#offsetAt(time)).toISOString().slice(0, 10);
  }

  #readingAfter(reading: number): number {
    return this.#readings.nextRun(new Date(reading))?.getTime() ?? Infinity;
  }

  /** When the zone's clocks first show a reading, or jump past it. */
  #firstAt(reading: number): number {
    const [before, after] = [this.#offsetAt(reading - dayMs), this.#offsetAt(reading + dayMs)];
    if (this.#offsetAt(reading - before) === before) return reading - before;
    if (this.#offsetAt(reading - after) === after) return reading - after;
    return this.#changeWithin(reading - after, reading - before) as number;
  }

  #changeWithin(from: number, to: number): number | undefined {
    const offset = this.#offsetAt(from);
    return this.#offsetAt(to) === offset ? undefined : firstWhere(from, to, (time) => this.#offsetAt(time) !== offset);
  }

  #offsetAt(time: number): number {
    const [, sign, hours = 0, minutes = 0] = /([+-])(\d\d):(\d\d)/.exec(this.#clock.format(time)) ?? [];
    return (sign === "-" ? -60_000 : 60_000) * (60 * Number(hours) + Number(minutes));
  }
}

/** Bisects between a time at which something does not hold and one at which it does. */
function firstWhere(from: number, to: number, holds: (time: number) => boolean): number {
  let [low, high] = [from, to];
  while (high - low > 1) {
    const middle = Math.floor((low + high) / 2);
    if (holds(middle)) high = middle;
    else low = middle;
  }
  return high;
}
