// Lists schedules, and pauses, resumes and triggers them.
import { randomBytes } from "node:crypto";
import { Ticks } from "../core/cron.js";
import { SkaldError } from "../core/errors.js";
import type { Author } from "../core/inputs.js";
import { type Instant, isoOf } from "../core/instant.js";
import { checkName } from "../core/names.js";
import { type Answer, hasEnded } from "../core/protocol.js";
import type { Terms } from "../core/schedule.js";
import { latestRuns, type Run, type ScheduleState, type Skip, type SkipCause } from "../core/schedule-state.js";
import { readSchedule, readScheduleNames } from "../persistence/schedules.js";
import { retry } from "../runtime/retry.js";
import type { Bus } from "../transport/bus.js";
import { NoAnswer } from "../transport/requester.js";
import type { SchedulePauseAnswer, TriggerAnswer } from "../transport/schedule-requests.js";
import { ask } from "../transport/wire.js";
import { reread } from "./stored.js";
import { counted, relative, span } from "./words.js";

export interface ScheduleView extends Terms {
  readonly state: "active" | "paused" | "waiting" | "overdue" | "retired";
  readonly headline: string;
  /** What an operator should look at, if anything. */
  readonly problem?: string;
  readonly nextAt?: number;
  readonly paused?: ScheduleState["paused"];
  /** The latest ones, newest first. */
  readonly started: readonly Run[];
  readonly skipped: readonly (Skip & { readonly text: string })[];
}

export interface TriggerOptions extends Author {
  /** A repeat under the same id starts no second saga. Default: a random one. */
  readonly requestId?: string;
  /** A skipped tick to make up for. Default: a saga of its own, whose tick is now. */
  readonly tick?: Instant;
  /** Starts it although the schedule's last saga has not ended. */
  readonly overlap?: boolean;
}

/** A tick takes a moment to start, and a few seconds while a dead engine is being missed. */
const overdueAfterMs = 5000;
const answerWithinMs = 8000;

const causes: Record<SkipCause, (detail?: string) => string> = {
  missed: () => "too late to start",
  overlap: (id) => `${id} had not ended`,
  paused: () => "the schedule was paused",
  input: (error) => String(error),
  tooOld: () => "too old for the retention to prove that no saga ran",
  changed: () => "the schedule was changed",
  retired: () => "no engine declared the schedule",
};

/** It needs no engine. */
export async function listSchedules(bus: Bus): Promise<ScheduleView[]> {
  const names = await reread(() => readScheduleNames(bus));
  const stored = await Promise.all(names.map((name) => reread(() => readSchedule(bus, name))));
  return Promise.all(stored.flatMap(({ state }) => (state ? [viewOf(bus, state)] : [])));
}

export async function findSchedule(bus: Bus, name: string): Promise<ScheduleView> {
  checkName(name, "the schedule's name");
  const names = await reread(() => readScheduleNames(bus));
  const { state } = names.includes(name) ? await reread(() => readSchedule(bus, name)) : { state: undefined };
  if (state) return viewOf(bus, state);
  throw new SkaldError("notFound", `no schedule is named ${name}; the namespace has ${names.join(", ") || "none"}`);
}

async function viewOf(bus: Bus, stored: ScheduleState): Promise<ScheduleView> {
  const { terms, paused, retired, started, starting, doneUpTo } = stored;
  const now = Date.now();
  const skipped = stored.skipped.map((skip) => ({ ...skip, text: skipWords(skip) }));
  const view = { ...terms, paused, started, skipped };
  if (retired) return { ...view, state: "retired", headline: "no engine declares it any more" };
  if (paused) {
    const { at, by, reason } = paused;
    const headline = `paused ${span(now - at)} ago${by ? ` by ${by}` : ""}${reason ? `: ${reason}` : ""}`;
    return { ...view, state: "paused", headline };
  }
  const nextAt = new Ticks(terms.cron, terms.timeZone).after(doneUpTo);
  const [last] = started;
  if (now - (starting?.at ?? nextAt) < overdueAfterMs) {
    const [skip] = skipped;
    const problem = skip && skip.why !== "paused" && skip.at > (last?.at ?? 0) ? skip.text : undefined;
    if (nextAt === Infinity) return { ...view, state: "active", headline: "it has no more ticks", problem };
    const headline = `next tick ${nextAt > now ? relative(nextAt, now) : "now"}, at ${isoOf(nextAt)}`;
    return { ...view, state: "active", headline, problem, nextAt };
  }
  const tick = `its tick of ${isoOf(starting?.tick ?? nextAt)}`;
  const awaited = !starting && terms.overlap === "wait" ? latestRuns(stored) : [];
  const answers = await Promise.all(awaited.map((run) => lastWord(bus, run)));
  const ahead = answers.find((answer) => answer && !hasEnded(answer.status));
  if (ahead) {
    const headline = `${tick} waits for ${ahead.saga}/${ahead.id}, which is ${ahead.status}`;
    return { ...view, state: "waiting", headline, problem: ahead.status === "stuck" ? headline : undefined, nextAt };
  }
  const headline = `${tick} has not started: an engine that declares it must be running, and able to start sagas`;
  return { ...view, state: "overdue", headline, problem: headline, nextAt };
}

function lastWord(bus: Bus, { saga, id }: Run): Promise<Answer | undefined> {
  return ask<Answer>(bus, bus.subjects.request("get", saga), { id }, 2000).catch(() => undefined);
}

function skipWords({ why, from, to, count, more, detail }: Skip): string {
  const ticks =
    count === 1
      ? `the tick of ${isoOf(from)} was`
      : `${more ? "over " : ""}${counted(count, "tick")} from ${isoOf(from)} to ${isoOf(to)} were`;
  return `${ticks} skipped: ${causes[why](detail)}`;
}

/** Its ticks are skipped until it is resumed. Sagas that it has started go on. */
export function pauseSchedule(bus: Bus, name: string, author: Author): Promise<SchedulePauseAnswer> {
  return request(bus, name, { ...author, action: "pause" });
}

export function resumeSchedule(bus: Bus, name: string, author: Author): Promise<SchedulePauseAnswer> {
  return request(bus, name, { ...author, action: "resume" });
}

/** Starts one saga now, even if the schedule is paused. */
export function triggerSchedule(bus: Bus, name: string, options: TriggerOptions): Promise<TriggerAnswer> {
  const { requestId = newTriggerId() } = options;
  return request(bus, name, { ...options, requestId, action: "trigger" });
}

export function newTriggerId(): string {
  return randomBytes(6).toString("hex");
}

async function request<T>(bus: Bus, name: string, body: object): Promise<T> {
  const subject = bus.subjects.schedule(checkName(name, "the schedule's name"));
  const unheard = (error: unknown): boolean => error instanceof NoAnswer && error.why === "noResponders";
  try {
    return await retry(() => ask<T>(bus, subject, body, answerWithinMs), {
      mayRepeat: (error) => error instanceof SkaldError && error.retryable && !unheard(error),
      forMs: 2 * answerWithinMs,
    });
  } catch (error) {
    if (!unheard(error)) throw error;
    await findSchedule(bus, name);
    throw new SkaldError("unavailable", `no engine that declares schedule ${name} is running`);
  }
}
