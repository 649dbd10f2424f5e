import parseDuration from "parse-duration";
import { messageOf, SkaldError } from "./errors.js";

/** Milliseconds, or text with units such as "30s", "2m", "1h 30m" or "30d". */
export type Duration = number | string;

/** About 30,000 years: added to the clock, it still gives a time that a `Date` can show. */
const maxMs = 1e15;

export function toMs(duration: Duration, label: string): number {
  // The parser skips what it does not know and reads a bare number as milliseconds: "2 minuts" and "30" must not pass.
  const parts = typeof duration === "string" ? duration.trim().split(/(?<=[a-z])\s*(?=\d)/i) : [];
  // The parser ignores case, so it would take six months for six minutes.
  if (parts.some((part) => /\d ?M$/.test(part))) {
    throw new SkaldError("invalid", `${label} has the unit "M": write "m" for minutes or "mo" for months`);
  }
  const readable = parts.every((part) => /^\d+(\.\d+)? ?[a-z]+$/i.test(part) && parseDuration(part) !== null);
  const ms = typeof duration === "string" ? (readable ? parseDuration(duration) : null) : duration;
  if (typeof ms !== "number" || !(ms >= 0 && ms <= maxMs)) {
    const given = typeof duration === "string" ? JSON.stringify(duration) : messageOf(duration);
    throw new SkaldError("invalid", `${label} must be a duration such as "500ms", "30s" or "2h", not ${given}`);
  }
  return Math.ceil(ms);
}

/** For a time limit, where zero would fail everything at once. */
export function toPositiveMs(duration: Duration, label: string): number {
  const ms = toMs(duration, label);
  if (ms === 0) throw new SkaldError("invalid", `${label} must be longer than zero`);
  return ms;
}
