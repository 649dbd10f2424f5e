import { SkaldError } from "./errors.js";

/** A `Date`, ISO 8601 text with a zone such as "2030-01-31T09:00:00+01:00", or milliseconds since 1970. */
export type Instant = Date | string | number;

const isoText = /^(\d{4}-\d\d-\d\d)(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?$/i;
const example = '"2030-01-31T09:00:00Z" or "2030-01-31T09:00:00+01:00"';
/** As milliseconds this is in 1973, and as seconds in 5138. */
const minCount = 1e11;
const latest = Date.UTC(10_000, 0) - 1;

/** Milliseconds since 1970. No error quotes the value, which may come from a payload. */
export function toTime(instant: Instant, label: string): number {
  const refuse = (problem: string): SkaldError => new SkaldError("invalid", `${label} ${problem}`);
  let time: number;
  if (typeof instant === "string") {
    const text = instant.trim();
    const [, day, zone] = isoText.exec(text) ?? [];
    if (!day) throw refuse(`must be a date such as ${example}`);
    // It would be read in the zone of whichever machine got it.
    if (!zone) throw refuse(`needs a time of day and a zone, as in ${example}`);
    // JavaScript takes 30 February for a day in March.
    time = new Date(day).toJSON()?.startsWith(day) ? Date.parse(text) : Number.NaN;
  } else if (typeof instant === "number") {
    if (instant < minCount) throw refuse("is too small for milliseconds since 1970: is it in seconds, or a duration?");
    time = Math.ceil(instant);
  } else if (Object.prototype.toString.call(instant) === "[object Date]") time = instant.getTime();
  else throw refuse(`must be a Date, milliseconds since 1970, or text such as ${example}`);
  if (Number.isNaN(time)) throw refuse("is not a date that exists");
  if (time > latest) throw refuse("lies after the year 9999");
  return Math.max(0, time);
}

/** In UTC, with milliseconds only if it has any. */
export function isoOf(time: number): string {
  return new Date(time).toISOString().replace(".000Z", "Z");
}
