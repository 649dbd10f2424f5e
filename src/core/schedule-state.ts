// What a schedule has done so far, and the rules for its ticks. A change gives a new state, and no change the same one.
import { Ticks } from "./cron.js";
import type { Author } from "./inputs.js";
import type { Terms } from "./schedule.js";

/** One saga of a schedule. An operator's has `by`. */
export interface Run extends Author {
  readonly saga: string;
  readonly id: string;
  readonly tick: number;
  readonly at: number;
}

export type SkipCause = "missed" | "overlap" | "paused" | "input" | "tooOld" | "changed" | "retired";

/** Ticks in a row that started no saga, for one cause. */
export interface Skip {
  readonly why: SkipCause;
  readonly from: number;
  readonly to: number;
  readonly count: number;
  /** There were too many to count them all. */
  readonly more?: boolean;
  readonly detail?: string;
  readonly at: number;
}

export interface ScheduleState {
  readonly terms: Terms;
  readonly madeAt: number;
  /** Rises with every write, and follows the clock, so that it tells the newer state even if one was lost between. */
  readonly writtenAt: number;
  /** Every tick up to this time is started, skipped or `starting`. */
  readonly doneUpTo: number;
  /** Stored before the saga is started, so that any engine can finish the start. */
  readonly starting?: Run;
  readonly paused?: Author & { readonly at: number };
  /** No engine declares it any more. */
  readonly retired?: boolean;
  /** These three have the newest first. */
  readonly started: readonly Run[];
  readonly triggered: readonly Run[];
  readonly skipped: readonly Skip[];
}

const maxKept = 20;
const maxCounted = 1000;
/** Longer than the others take to miss the last engine that had a schedule's earlier terms. */
const changeOverMs = 10_000;

export function firstState(terms: Terms, now: number): ScheduleState {
  return { terms, madeAt: now, writtenAt: now, doneUpTo: now, started: [], triggered: [], skipped: [] };
}

/** Puts an engine's terms in force. If they bring other ticks, none from before the engine's start is run. */
export function withTerms(state: ScheduleState, terms: Terms, engineSince: number, now: number): ScheduleState {
  const { saga, cron, timeZone } = state.terms;
  const changed = saga !== terms.saga || cron !== terms.cron || timeZone !== terms.timeZone;
  if (!changed && !state.retired) return { ...state, terms };
  const from = Math.max(state.doneUpTo, engineSince, changed ? now - changeOverMs : 0);
  const closed = skipUpTo(state, new Ticks(cron, timeZone), from, {
    why: state.retired ? "retired" : "changed",
    at: now,
  });
  return { ...closed, terms, doneUpTo: from, retired: undefined };
}

/**
 * Skips the due ticks that are not to start. Before `provableFrom`, a tick's saga may have run and been forgotten,
 * if this state comes from a backup.
 */
export function dropLateTicks(state: ScheduleState, ticks: Ticks, provableFrom: number, now: number): ScheduleState {
  if (state.paused) return skipUpTo(state, ticks, now, { why: "paused", at: now });
  const first = ticks.after(state.doneUpTo);
  if (first > now) return state;
  const { missed, graceMs } = state.terms;
  const keptFrom =
    missed === "all" ? first : Math.min(now - graceMs, missed === "latest" ? ticks.lastUpTo(now, first) : now);
  const recent = skipUpTo(state, ticks, keptFrom - 1, { why: "missed", at: now });
  return skipUpTo(recent, ticks, provableFrom - 1, { why: "tooOld", at: now });
}

export function skipUpTo(
  state: ScheduleState,
  ticks: Ticks,
  limit: number,
  cause: Pick<Skip, "why" | "detail" | "at">,
): ScheduleState {
  const from = ticks.after(state.doneUpTo);
  if (from > limit) return state;
  const to = ticks.lastUpTo(limit, from);
  let [count, counted] = [1, from];
  for (; counted < to && count < maxCounted; count++) counted = ticks.after(counted);
  const skip = { ...cause, from, to, count, more: counted < to || undefined };
  return { ...withSkip(state, skip, state.doneUpTo), doneUpTo: to };
}

function withSkip(state: ScheduleState, skip: Skip, previousTick: number): ScheduleState {
  const [last, ...earlier] = state.skipped;
  if (last?.to !== previousTick || last.why !== skip.why || last.detail !== skip.detail) {
    return { ...state, skipped: [skip, ...state.skipped].slice(0, maxKept) };
  }
  const joined = { ...skip, from: last.from, count: last.count + skip.count, more: last.more || skip.more };
  return { ...state, skipped: [joined, ...earlier] };
}

export function withStarted(state: ScheduleState, id: string): ScheduleState {
  const { starting: run, started, triggered } = state;
  if (run?.id !== id) return state;
  return {
    ...state,
    starting: undefined,
    started: [run, ...started].slice(0, maxKept),
    triggered: run.by === undefined ? triggered : [run, ...triggered].slice(0, maxKept),
  };
}

/** The saga that is `starting` has not started, and never will. */
export function withFailed(
  state: ScheduleState,
  id: string,
  ticks: Ticks,
  cause: Pick<Skip, "why" | "detail" | "at">,
): ScheduleState {
  if (state.starting?.id !== id) return state;
  const { tick } = state.starting;
  const lastSkipped = state.skipped[0]?.to ?? 0;
  const previousTick = ticks.after(lastSkipped) === tick ? lastSkipped : -1;
  return { ...withSkip(state, { ...cause, from: tick, to: tick, count: 1 }, previousTick), starting: undefined };
}
