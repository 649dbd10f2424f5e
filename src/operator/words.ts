// Wording that the command line and the console share.

import prettyMs from "pretty-ms";
import type { Pause } from "../core/pauses.js";

/** What a word says about a saga. Each surface has its own colours for these. */
export type Tone = "good" | "busy" | "warn" | "bad" | "quiet";

const tones: Record<Tone, string> = {
  good: "completed done passed",
  busy: "running started pending waiting sleeping signalled resumed retried migrated",
  warn: "compensating compensated stalled retrying settling undoing undone fenced interrupted abandoned accepted operator",
  bad: "stuck held rejected open letter",
  quiet: "",
};

export function toneOf(word: string): Tone {
  return (Object.keys(tones) as Tone[]).find((tone) => tones[tone].split(" ").includes(word)) ?? "quiet";
}

/** A length of time to two units at most, such as `4m 12s`. */
export function span(ms: number): string {
  return prettyMs(Math.max(0, ms), { unitCount: 2, secondsDecimalDigits: ms < 10_000 ? 1 : 0 });
}

export function relative(time: number, now: number): string {
  return time > now ? `in ${span(time - now)}` : `${span(now - time)} ago`;
}

export function counted(count: number, noun: string): string {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

export function pauseWords({ target, from, by, reason }: Pause & { readonly target: string }, now: number): string {
  return `${target} was paused ${span(Math.max(0, now - from))} ago${by ? ` by ${by}` : ""}${reason ? `: ${reason}` : ""}`;
}
