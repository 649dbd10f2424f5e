// What the server last said, kept fresh for as long as the page draws it.
import type { Answers } from "../api.js";
import { type Fields, queryOf } from "./address.js";
import { get, isAnswering, keepPinging, messageOf, type Names, silence } from "./calls.js";

/** The latest answer to a question. A value stays beside the error that keeps it from being renewed. */
export interface Feed<Value> {
  value?: Value;
  /** When the value came. */
  at?: number;
  error?: string;
}

interface Poll extends Feed<unknown> {
  readonly ended: AbortController;
  /** Ends the pause, or if an answer is awaited, the one after it. */
  wake(): void;
}

const minPauseMs = 1500;
const maxPauseMs = 15_000;
const lateAfterMs = 7000;

const polls = new Map<string, Poll>();
let used = new Set<string>();
let draw = (): void => {};

/** A question that is asked again and again. With `once`, only until it has an answer. */
export function watch<Name extends Names<"GET">>(
  name: Name,
  fields: Fields = {},
  { once = false } = {},
): Feed<Answers[`GET ${Name}`]> {
  const key = `${name}?${queryOf(fields)}`;
  used.add(key);
  let poll = polls.get(key);
  if (!poll) {
    poll = { ended: new AbortController(), wake() {} };
    polls.set(key, poll);
    void keepAsking(poll, (signal) => get(name, fields, signal), once);
  }
  return poll as Feed<Answers[`GET ${Name}`]>;
}

async function keepAsking(poll: Poll, ask: (signal: AbortSignal) => Promise<unknown>, once: boolean): Promise<void> {
  const { signal } = poll.ended;
  const update = (news: Feed<unknown>): void => {
    Object.assign(poll, news);
    if (!signal.aborted) redraw();
  };
  while (!signal.aborted && !(once && poll.value !== undefined && !poll.error)) {
    const began = performance.now();
    let woken = false;
    poll.wake = () => (woken = true);
    if (!document.hidden && isAnswering()) {
      const late = setTimeout(update, lateAfterMs, { error: "No answer has come yet from NATS or the engines." });
      await ask(signal).then(
        (value) => update({ value, at: Date.now(), error: undefined }),
        (error) => update({ error: messageOf(error) }),
      );
      clearTimeout(late);
    }
    // A slow answer, as from a million journals with no engine, is asked for less often.
    const pauseMs = poll.error ? 0 : Math.min(maxPauseMs, 3 * (performance.now() - began));
    await new Promise<void>((resolve) => {
      poll.wake = resolve;
      setTimeout(resolve, woken ? 0 : Math.max(minPauseMs, pauseMs));
    });
  }
}

/** Why a feed's value cannot be trusted now, if it cannot. */
export const problemOf = ({ error }: Feed<unknown>): string | undefined => (isAnswering() ? error : silence);

export function refresh(): void {
  for (const poll of polls.values()) poll.wake();
}

export function redraw(): void {
  used = new Set();
  draw();
  for (const [key, poll] of polls) {
    if (used.has(key)) continue;
    poll.ended.abort();
    polls.delete(key);
  }
}

export function keepDrawing(drawPage: () => void): void {
  draw = drawPage;
  addEventListener("hashchange", redraw);
  document.addEventListener("visibilitychange", refresh);
  void keepPinging(() => {
    refresh();
    redraw();
  });
  redraw();
}
