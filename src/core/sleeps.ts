import type { SleepStep } from "./definition.js";
import { type Duration, toMs } from "./duration.js";
import { type Instant, isoOf, toTime } from "./instant.js";

/** From what the step's code gave. A date is journaled too, so that a replay can tell if the code now gives another. */
export function lengthOfSleep({ until }: SleepStep, given: unknown, now: number): { limitMs: number; input?: string } {
  if (!until) return { limitMs: toMs(given as Duration, "the length of a sleep") };
  const time = toTime(given as Instant, "the date of a sleep");
  return { limitMs: Math.max(0, time - now), input: isoOf(time) };
}
