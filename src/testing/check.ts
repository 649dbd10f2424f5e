import { isSaga, type SagaDefinition } from "../core/definition.js";
import { type StartTime, startTimeOptions } from "../core/delayed-start.js";
import { SkaldError } from "../core/errors.js";
import { checkOptions, type OptionNames } from "../core/options.js";
import type { Payload } from "../core/payload.js";
import type { Answer, CommandMessage } from "../core/protocol.js";
import { type Schedule as CronSchedule, isSchedule } from "../core/schedule.js";
import type { Participant } from "../participants/implement.js";
import type { MaybePromise } from "../runtime/maybe-promise.js";
import type { TimeOptions } from "./simulated-saga.js";

/** One saga to start, or in a check without a saga one call of `begin`. */
export interface Entrant<Input = unknown> extends StartTime {
  readonly input: Input;
  /** Default "saga-1", and for a rival "saga-2". Without a saga, "flow-1" and "flow-2". */
  readonly id?: string;
  /** The data of each signal, by its name with or without item keys. It is sent once the saga waits for it. */
  readonly signals?: Readonly<Record<string, unknown>>;
  /** Set if it is meant to time out although nothing goes wrong, as when a signal is left out on purpose. */
  readonly mayTimeOut?: boolean;
}

export interface Case<Input = unknown> extends Entrant<Input> {
  /** The saga that competes with this one. Default: a second one like it. `false` tries this case alone only. */
  readonly rival?: Entrant<Input> | (Entrant & { readonly saga: SagaDefinition }) | false;
  readonly schedule?: undefined;
}

/** A case that a schedule's first tick starts. The next tick is its default rival, if the schedule allows overlaps. */
export interface ScheduledCase<Input = unknown> extends Pick<Case<Input>, "signals" | "mayTimeOut" | "rival"> {
  readonly schedule: CronSchedule<Input>;
  readonly input?: undefined;
}

/** How a saga ended, and what it was started with. */
export type Outcome = Answer & { readonly input: Payload };

/** A command that has answered `pending`. */
export interface PendingCommand extends Pick<CommandMessage, "key" | "saga" | "id" | "step" | "input"> {
  /** `participant.command` */
  readonly command: string;
}

/** The participants, with fresh databases and stand-ins for outside systems, for one fault schedule. */
export interface World<Input = unknown> {
  readonly participants: readonly Participant[];
  /** In a check without a saga: the service's own code that sets a case going, through a participant's outbox. */
  begin?(entrant: { readonly id: string; readonly input: Input }): unknown;
  /** Runs once all sagas have ended and all events are handled. Throw, as `expect` does, or return a sentence for each thing that is wrong. */
  // biome-ignore lint/suspicious/noConfusingVoidType: a function that only throws returns void.
  invariants(outcomes: readonly Outcome[]): MaybePromise<readonly string[] | void>;
  /** Has the provider decide a pending command. Returns its webhook, which may then come late or twice. */
  finishPending?(command: PendingCommand): MaybePromise<() => unknown>;
  /**
   * Makes deep searches far quicker. It returns, as a payload, all that a participant's handlers can read or change,
   * stand-ins included. To give it is to say that participants share nothing, and that the invariants read no more.
   */
  stateOf?(participant: string): unknown;
  close?(): unknown;
}

export interface CheckSpec<Input = unknown> extends TimeOptions {
  /** Leave it out to check a choreography, which then needs `name` and the world's `begin`. */
  readonly saga?: SagaDefinition<Input>;
  /** Another version of the saga. Migrating to it is then one more fault, which may strike at any moment. */
  readonly migrateTo?: SagaDefinition;
  /** What reports call it. Default: the saga's name. */
  readonly name?: string;
  /** The inputs to try, by name. */
  readonly cases: Readonly<Record<string, Case<NoInfer<Input>> | ScheduledCase<NoInfer<Input>>>>;
  /** Sample data by rejection code, for rejections whose schema needs some. */
  readonly rejections?: Readonly<Record<string, unknown>>;
  /** The participants' setting: a longer chain of events is taken for a loop. Default 16. */
  readonly maxHops?: number;
  /** Called before every fault schedule. `now` is the virtual clock. */
  setUp(context: { readonly now: () => number }): MaybePromise<World<NoInfer<Input>>>;
}

export interface Check extends CheckSpec {
  readonly type: "skald.check";
}

export const timeOptions: OptionNames<TimeOptions> = { stepTimeout: true, retryFor: true };
const entrantOptions: OptionNames<Entrant> = {
  ...startTimeOptions,
  input: true,
  id: true,
  signals: true,
  mayTimeOut: "boolean",
};

/** Says how to put a saga and its participants through faults. Give it to `explore`, or export it for `skald check`. */
export function defineCheck<Input>(spec: CheckSpec<Input>): Check {
  if (!(spec?.saga === undefined ? typeof spec?.name === "string" : isSaga(spec.saga))) {
    throw new SkaldError("invalid", "a check needs a saga's definition, ended with .returns(), or else a name");
  }
  const label = `the check of ${nameOf(spec)}`;
  const refuse = (problem: string): SkaldError => new SkaldError("invalid", `${label} ${problem}`);
  // A check may be spread into another, with its `type`.
  const { type: _, ...given } = spec as Check;
  checkOptions(label, given, {
    ...timeOptions,
    saga: true,
    migrateTo: true,
    name: true,
    cases: true,
    rejections: true,
    maxHops: true,
    setUp: true,
  });
  if (typeof spec.setUp !== "function") throw refuse("needs a setUp function");
  const { saga, migrateTo: next } = spec;
  if (next !== undefined && !(isSaga(next) && next.name === saga?.name && next.version !== saga.version)) {
    throw refuse("needs another version of its own saga for migrateTo");
  }
  const { maxHops = 1 } = spec;
  if (!Number.isSafeInteger(maxHops) || maxHops < 1) throw refuse("needs a whole number from 1 for maxHops");
  const cases = Object.entries(spec.cases ?? {});
  if (cases.length === 0) throw refuse("needs at least one case");
  for (const [name, entry] of cases) {
    const { schedule, input } = entry ?? {};
    if (schedule === undefined && input === undefined) throw refuse(`needs an input in case ${name}, or a schedule`);
    if (schedule !== undefined && !(isSchedule(schedule) && schedule.terms.saga === saga?.name)) {
      throw refuse(`needs a schedule that starts its own saga in case ${name}`);
    }
    if (entry.rival && entry.rival.input === undefined) throw refuse(`needs an input for the rival in case ${name}`);
    const options = { schedule: true, signals: true, mayTimeOut: true, rival: true } as const;
    checkOptions<object>(`${label}: case ${name}`, entry, schedule ? options : { ...entrantOptions, ...options });
    checkOptions(`${label}: the rival in case ${name}`, entry.rival || undefined, { ...entrantOptions, saga: true });
  }
  return { ...spec, type: "skald.check" } as Check;
}

export function nameOf({ name, saga }: Pick<CheckSpec, "name" | "saga">): string {
  return name ?? saga?.name ?? "";
}

export function isCheck(value: unknown): value is Check {
  return (value as Check | null | undefined)?.type === "skald.check";
}

export function requireCheck(check: Check): void {
  if (!isCheck(check)) throw new SkaldError("invalid", "this needs a check, as defineCheck() returns it");
}
