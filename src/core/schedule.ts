import { Ticks } from "./cron.js";
import { isSaga, type SagaDefinition } from "./definition.js";
import { type Duration, toPositiveMs } from "./duration.js";
import { messageOf, SkaldError } from "./errors.js";
import { type Instant, isoOf, toTime } from "./instant.js";
import { checkName, isName } from "./names.js";
import { checkOptions } from "./options.js";

export interface Tick {
  /** The id of the saga that it starts. */
  readonly id: string;
  /** When it was due, however late it is started. */
  readonly at: Date;
  /** The day of `at` in the schedule's time zone, such as "2030-01-31". */
  readonly date: string;
}

const missedRules = ["latest", "all", "skip"] as const;
const overlapRules = ["wait", "skip", "allow"] as const;

export interface ScheduleOptions<Input> {
  readonly saga: SagaDefinition<Input>;
  /** Five fields from minute to day of the week, or six with seconds first. */
  readonly cron: string;
  /** Such as "UTC" or "Europe/Berlin". */
  readonly timeZone: string;
  /** Like saga code, it must be quick, and must not wait or do I/O. It may be called more than once for a tick. */
  readonly input: (tick: Tick) => NoInfer<Input>;
  /** Which ticks still start once they are later than `grace`: the latest that is due (the default), all, or none. */
  readonly missed?: (typeof missedRules)[number];
  /** What a tick does while the schedule's last saga has not ended. Default: it waits. */
  readonly overlap?: (typeof overlapRules)[number];
  /** How late a tick may be before it counts as missed. Default 1 minute. */
  readonly grace?: Duration;
}

/** All of a schedule but its code. */
export interface Terms {
  readonly name: string;
  readonly saga: string;
  readonly cron: string;
  readonly timeZone: string;
  readonly missed: (typeof missedRules)[number];
  readonly overlap: (typeof overlapRules)[number];
  readonly graceMs: number;
}

export interface Schedule<Input = unknown> {
  readonly type: "skald.schedule";
  readonly terms: Terms;
  readonly input: (tick: Tick) => Input;
  /** The first tick after a date, with its input. A test can start a scenario or a check's case with it. */
  next(after: Instant): Tick & { readonly input: Input };
}

/** Starts a saga at each tick of a cron expression. Export it beside the sagas, or give it to `startEngine`. */
export function schedule<Input>(name: string, options: ScheduleOptions<Input>): Schedule<Input> {
  const label = `schedule ${checkName(name, "the schedule's name")}`;
  const known = {
    saga: true,
    cron: true,
    timeZone: true,
    input: true,
    missed: true,
    overlap: true,
    grace: true,
  } as const;
  checkOptions(label, options, known);
  const { saga, cron, timeZone, input, missed = "latest", overlap = "wait", grace = "1m" } = options ?? {};
  const refuse = (problem: string): SkaldError => new SkaldError("invalid", `${label}: ${problem}`);
  if (!isSaga(saga)) throw refuse("saga must be a saga's definition, ended with .returns()");
  if (typeof input !== "function") throw refuse("input must be a function that builds a tick's input");
  if (!missedRules.includes(missed)) throw refuse(`missed must be one of ${missedRules.join(", ")}`);
  if (!overlapRules.includes(overlap)) throw refuse(`overlap must be one of ${overlapRules.join(", ")}`);
  const graceMs = toPositiveMs(grace, `the grace of ${label}`);
  let ticks: Ticks;
  try {
    ticks = new Ticks(cron, timeZone);
  } catch (error) {
    throw refuse(messageOf(error));
  }
  if (ticks.after(0) === Infinity) throw refuse(`no date fits "${cron}"`);
  return {
    type: "skald.schedule",
    terms: { name, saga: saga.name, cron, timeZone, missed, overlap, graceMs },
    input,
    next(after) {
      const time = ticks.after(toTime(after, "the date"));
      if (time === Infinity) throw refuse("it has no tick after that date");
      const tick = { id: tickId(name, time), at: new Date(time), date: ticks.dateAt(time) };
      return { ...tick, input: input(tick) };
    },
  };
}

export function isSchedule(value: unknown): value is Schedule {
  return (value as Schedule | null | undefined)?.type === "skald.schedule";
}

/** Stored: an engine that made another id for the same tick would start a second saga. */
export function tickId(name: string, time: number): string {
  return `${name}@${isoOf(time)}`;
}

export function triggerId(name: string, requestId: string): string {
  return `${name}@manual-${requestId}`;
}

/** A schedule's sagas have its name as their `ref`. */
export function isScheduled(key: string, ref: string | undefined): ref is string {
  return ref !== undefined && key.includes(`/${ref}@`) && isName(ref);
}

/** Engines tell each other these. It begins with the schedule's name and a space. */
export function signatureOf({ name, saga, cron, timeZone, missed, overlap, graceMs }: Terms): string {
  return [name, saga, cron, timeZone, missed, overlap, graceMs].join(" ");
}
