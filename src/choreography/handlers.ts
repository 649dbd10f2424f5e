import type { Duration } from "../core/duration.js";
import { SkaldError } from "../core/errors.js";
import { checkOptions, type OptionNames } from "../core/options.js";
import type { Answer, DeadLetter } from "../core/protocol.js";
import { needsKeyLifetime, type TransactionContext } from "../participants/handlers.js";
import type { MaybePromise } from "../runtime/maybe-promise.js";
import type { EventInfo } from "./event-type.js";
import type { Emits } from "./outgoing.js";

interface Delivered {
  readonly event: EventInfo;
  /** The same on every attempt. An outside handler passes it to its provider as the idempotency key. */
  readonly key: string;
}

export interface EventContext<Data = unknown> extends Delivered {
  readonly data: Data;
}

export interface EndedContext<Input = unknown, Output = unknown> extends Delivered {
  readonly answer: Answer<Output>;
  /** As the saga's steps saw it. */
  readonly input: Input;
}

export interface StuckContext extends Delivered {
  /** Which saga got stuck, at which step and why. It may have been mended since. */
  readonly letter: DeadLetter;
}

interface Subscribing extends Emits {
  /** How long failed attempts are repeated before the event becomes a dead letter. Default 1 h. */
  readonly retryFor?: Duration;
  /** Where a subscription begins when it is first made: with all that the broker still has (the default), or now. */
  readonly from?: "oldest" | "now";
}

/** A reaction whose whole effect is SQL in the participant's own database. */
export interface LocalReaction<Context, Tx> extends Subscribing {
  readonly outside?: false;
  readonly run: (context: Context & TransactionContext<Tx>) => unknown;
}

/** A reaction that calls another system, outside any transaction. */
export interface OutsideReaction<Context, Tx, Result> extends Subscribing {
  readonly outside: true;
  /** May be called again under the same key. */
  readonly run: (context: Context) => MaybePromise<Result>;
  /** Takes the place of `run` once the key is too old: finishes the work without relying on the key. */
  readonly reconcile?: (context: Context) => MaybePromise<Result>;
  /** Commits SQL and events together with the result, once. */
  readonly record?: (context: Context & { readonly result: Result } & TransactionContext<Tx>) => unknown;
  /** How long the provider is sure to remember a key. No call is repeated after that. */
  readonly keyLifetime: Duration;
  /** With "oldest", a new or renamed subscriber calls its provider for all the past events that the broker still has. */
  readonly from: "oldest" | "now";
}

export type EventHandler<Context, Tx, Result = unknown> =
  LocalReaction<Context, Tx> | OutsideReaction<Context, Tx, Result>;

export interface EndedFilter {
  /** Only the sagas that ended so. The others then cost no row. */
  readonly status?: "completed" | "compensated";
}

const choices: Record<string, readonly unknown[]> = {
  from: ["oldest", "now"],
  status: ["completed", "compensated"],
};
const hooks = ["run", "reconcile", "record"];
const outsideOnly = ["reconcile", "record", "keyLifetime"];
const eventOptions: OptionNames<EventHandler<unknown, unknown>> = {
  run: true,
  outside: "boolean",
  reconcile: true,
  record: true,
  keyLifetime: true,
  from: true,
  retryFor: true,
  publishes: true,
  starts: true,
};
const endedOptions: OptionNames<EventHandler<unknown, unknown> & EndedFilter> = { ...eventOptions, status: true };

/** Checks at run time what the types above check for TypeScript callers. */
export function checkEventHandler(label: string, handler: unknown, ofEnded: boolean): void {
  const refuse = (problem: string): SkaldError => new SkaldError("invalid", `${label} ${problem}`);
  const given = (handler ?? {}) as Record<string, unknown>;
  if (typeof given.run !== "function") throw refuse("needs a handler with a run function");
  checkOptions<object>(label, given, ofEnded ? endedOptions : eventOptions);
  for (const [name, value] of Object.entries(given)) {
    if (value === undefined) continue;
    if (!given.outside && outsideOnly.includes(name)) throw refuse(`has ${name}, which needs outside: true`);
    if (hooks.includes(name) && typeof value !== "function") throw refuse(`needs a function for ${name}`);
    if (choices[name]?.includes(value) === false) throw refuse(`needs ${choices[name].join(" or ")} for ${name}`);
  }
  if (given.outside && given.keyLifetime === undefined) throw refuse(needsKeyLifetime);
  if (given.outside && given.from === undefined) {
    throw refuse(
      'is an outside effect, so it must state from: "now" if a new or renamed subscriber should leave past events ' +
        'alone, or "oldest" if it should act on all that the broker still has',
    );
  }
}
