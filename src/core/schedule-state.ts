// What a schedule has done so far, and the rules for its ticks. A change gives a new state, and no change the same one.
import { Ticks } from "./cron.js";
import type { Author } from "./inputs.js";
import { type Terms, tickId } from "./schedule.js";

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
  const first = ticks.after(state.doneUpTo);
  if (first > now) return state;
  const listed = state.skipped.find(({ why, from, to }) => why === "paused" && from <= first && first <= to);
  if (listed) return { ...state, doneUpTo: listed.to };
  if (state.paused) return owesTicks(state, ticks) ? state : skipUpTo(state, ticks, now, { why: "paused", at: now });
  const { missed, graceMs } = state.terms;
  const keptFrom =
    missed === "all" ? first : Math.min(now - graceMs, missed === "latest" ? ticks.lastUpTo(now, first) : now);
  const recent = skipUpTo(state, ticks, keptFrom - 1, { why: "missed", at: now });
  return skipUpTo(recent, ticks, provableFrom - 1, { why: "tooOld", at: now });
}

/** Whether a paused schedule is still to start ticks from before its pause. */
function owesTicks({ paused, terms, doneUpTo }: ScheduleState, ticks: Ticks): boolean {
  return !!paused && terms.missed === "all" && ticks.after(doneUpTo) <= paused.at;
}

/** Ticks that are owed stay so. Those of the pause are then listed ahead of `doneUpTo`, which passes them when it gets there. */
export function resumed(state: ScheduleState, now: number): ScheduleState {
  if (!state.paused) return state;
  const ticks = new Ticks(state.terms.cron, state.terms.timeZone);
  const cause = { why: "paused", at: now } as const;
  if (!owesTicks(state, ticks)) return { ...skipUpTo(state, ticks, now, cause), paused: undefined };
  const { skipped } = skipUpTo({ ...state, doneUpTo: state.paused.at }, ticks, now, cause);
  return { ...state, skipped, paused: undefined };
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
  return { ...withSkip(state, { ...cause, ...stretchOf(ticks, from, to) }, state.doneUpTo), doneUpTo: to };
}

function stretchOf(ticks: Ticks, from: number, to: number): Pick<Skip, "from" | "to" | "count" | "more"> {
  let [count, counted] = [1, from];
  for (; counted < to && count < maxCounted; count++) counted = ticks.after(counted);
  return { from, to, count, more: counted < to || undefined };
}

/** A tick that has been made up for is skipped no more, or it could be made up for again once its saga is forgotten. */
function withoutTick({ skipped, terms }: ScheduleState, tick: number): Skip[] {
  const ticks = new Ticks(terms.cron, terms.timeZone);
  return skipped.flatMap((skip) => {
    const { from, to } = skip;
    if (tick < from || tick > to) return skip;
    const later = tick < to ? [stretchOf(ticks, Math.min(ticks.after(tick), to), to)] : [];
    const earlier = tick > from ? [stretchOf(ticks, from, ticks.lastUpTo(tick - 1, from))] : [];
    return [...later, ...earlier].map((stretch) => ({ ...skip, ...stretch }));
  });
}

function withSkip(state: ScheduleState, skip: Skip, previousTick: number): ScheduleState {
  const [last, ...earlier] = state.skipped;
  if (last?.to !== previousTick || last.why !== skip.why || last.detail !== skip.detail) {
    // A stretch ahead of `doneUpTo` is all that keeps its ticks from starting.
    const skipped = [skip, ...state.skipped].filter(({ to }, index) => index < maxKept || to > state.doneUpTo);
    return { ...state, skipped };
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
    skipped:
      run.by !== undefined && id === tickId(state.terms.name, run.tick) ? withoutTick(state, run.tick) : state.skipped,
    triggered: run.by === undefined ? triggered : [run, ...triggered].slice(0, maxKept),
  };
}

/** Those that may not have ended. A tick's saga began after all before it, but an operator's may have begun beside them. */
export function latestRuns({ started }: ScheduleState): readonly Run[] {
  return started.slice(0, started.findIndex(({ by }) => by === undefined) + 1 || undefined);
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
