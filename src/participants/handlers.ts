import type { Logger } from "pino";
import type { Emits, Outgoing } from "../choreography/outgoing.js";
import type { Command, Contract } from "../core/contract.js";
import type { Duration } from "../core/duration.js";
import { SkaldError } from "../core/errors.js";
import { checkOptions, type OptionNames } from "../core/options.js";
import type { Failure } from "../core/protocol.js";
import type { Parsed, Sent } from "../core/schema.js";
import type { MaybePromise } from "../runtime/maybe-promise.js";
import type { HandlerOutcome } from "./barrier/handler-outcome.js";

type Code<C extends Command> = keyof C["rejects"] & string;
type Result<C extends Command, Other extends HandlerOutcome["outcome"] = never> = MaybePromise<
  Sent<C["output"]> | HandlerOutcome<"rejected" | Other>
>;

/** What every handler is told. */
export interface CommandContext<C extends Command = Command> {
  readonly input: Parsed<C["input"]>;
  /** The same on every attempt. An outside handler passes it to its provider as the idempotency key. */
  readonly key: string;
  readonly saga: string;
  /** The saga's id. */
  readonly id: string;
  readonly step: string;
}

/** What a handler is told about the attempt that it serves. */
export interface AttemptContext {
  /** From 1, for each op. After a crash of the engine the count may begin lower, so it is no part of any key. */
  readonly attempt: number;
  /** Its lines name the participant, saga, id, step and attempt. */
  readonly logger: Logger;
  /** Aborted at `handlerTimeout`, or when this replica hears that the saga has given up a run. */
  readonly signal: AbortSignal;
  /** Throws, so that this attempt fails and the next comes no sooner than that. The step's time goes on running. */
  readonly retryAfter: (delay: Duration, reason?: string) => never;
}

/** What a handler gets while the barrier's transaction is open. */
export interface TransactionContext<Tx> extends Outgoing {
  /** Writes through this commit together with the barrier's row, or not at all. */
  readonly tx: Tx;
}

export interface RunContext<C extends Command = Command> extends CommandContext<C>, AttemptContext {
  /** Return this for a definite no. */
  readonly reject: <K extends Code<C>>(code: K, data: Sent<C["rejects"][K]>) => HandlerOutcome<"rejected">;
}

export interface CallContext<C extends Command = Command> extends RunContext<C> {
  /** Return this when the provider will give its verdict later, and pass that verdict to `complete`. */
  readonly pending: () => HandlerOutcome<"pending">;
}

export interface ReconcileContext<C extends Command = Command> extends RunContext<C> {
  /** Return this once the call has not landed and never can. */
  readonly fenced: () => HandlerOutcome<"fenced">;
}

export interface UndoContext<C extends Command = Command> extends CommandContext<C>, AttemptContext {
  readonly output: Parsed<C["output"]>;
  /** Why the saga is compensating. */
  readonly failure: Failure | undefined;
}

export interface OutsideUndoContext<C extends Command = Command> extends UndoContext<C> {
  /** The key that `run` had. Here `key` is the undo's own, or the provider would replay its first answer. */
  readonly runKey: string;
}

/** A verdict as it is sent and stored. */
export type VerdictFor<C extends Command> =
  | { readonly outcome: "done"; readonly output: Sent<C["output"]> }
  | {
      [K in Code<C>]: { readonly outcome: "rejected"; readonly code: K; readonly data: Sent<C["rejects"][K]> };
    }[Code<C>];

export interface RecordContext<C extends Command = Command> extends CommandContext<C> {
  readonly verdict: VerdictFor<C> | { readonly outcome: "fenced" };
}

/** A command whose whole effect is SQL in the participant's own database. */
export interface LocalRun<C extends Command, Tx> extends Emits {
  readonly outside?: false;
  readonly run: (context: RunContext<C> & TransactionContext<Tx>) => Result<C>;
}

export interface LocalUndo<C extends Command, Tx> {
  readonly undo: (context: UndoContext<C> & TransactionContext<Tx>) => unknown;
}

/** A command that calls another system, outside any transaction. */
export interface OutsideRun<C extends Command, Tx> extends Emits {
  readonly outside: true;
  /** May be called again under the same key. Reject only with a verdict that the provider keeps for that key. */
  readonly run: (context: CallContext<C>) => Result<C, "pending">;
  /** Finds out what became of the call, and stops it if it has not landed yet. Throw if that cannot be done. */
  readonly reconcile?: (context: ReconcileContext<C>) => Result<C, "fenced">;
  /** Looks at a pending command, and cancels nothing. */
  readonly status?: (context: CallContext<C>) => Result<C, "pending">;
  /** Commits SQL together with the verdict, once, whether that came from a hook or from `complete`. */
  readonly record?: (context: RecordContext<C> & TransactionContext<Tx>) => unknown;
  /** How long the provider is sure to remember a key. No call is repeated after that. */
  readonly keyLifetime: Duration;
}

export interface OutsideUndo<C extends Command, Tx> {
  readonly undo: (context: OutsideUndoContext<C>) => unknown;
  /** Takes the place of `undo` once its key is too old: finishes the undo without relying on the key. */
  readonly reconcileUndo?: (context: OutsideUndoContext<C>) => unknown;
  /** Commits SQL together with the end of the undo, once. */
  readonly recordUndo?: (context: UndoContext<C> & TransactionContext<Tx>) => unknown;
}

type UndoIfUndoable<C extends Command, Undo> = C["undoable"] extends true
  ? Undo
  : { readonly [Hook in keyof Undo]?: "the contract does not declare this command undoable" };

export type Handler<C extends Command, Tx> =
  (LocalRun<C, Tx> & UndoIfUndoable<C, LocalUndo<C, Tx>>) | (OutsideRun<C, Tx> & UndoIfUndoable<C, OutsideUndo<C, Tx>>);

export type Handlers<C extends Contract, Tx> = { readonly [Name in keyof C]: Handler<C[Name], Tx> };

/** No default is safe: a provider that forgets sooner would take a repeat for a new call. */
export const needsKeyLifetime =
  'is an outside effect, so it must state keyLifetime: how long its provider is sure to remember a key, such as "23h"';

const localOptions: OptionNames<LocalRun<Command, unknown> & LocalUndo<Command, unknown>> = {
  run: true,
  undo: true,
  outside: true,
  publishes: true,
  starts: true,
};
const outsideOptions: OptionNames<OutsideRun<Command, unknown> & OutsideUndo<Command, unknown>> = {
  ...localOptions,
  reconcile: true,
  status: true,
  record: true,
  reconcileUndo: true,
  recordUndo: true,
  keyLifetime: true,
};
const undoHooks = ["undo", "reconcileUndo", "recordUndo"];

/** Checks at run time what the types above check for TypeScript callers. */
export function checkHandler(command: Command, handler: unknown): void {
  const refuse = (problem: string): SkaldError =>
    new SkaldError("invalid", `${command.participant}.${command.name} ${problem}`);
  const given = (handler ?? {}) as Record<string, unknown>;
  checkOptions<object>(`the handler of ${command.participant}.${command.name}`, given, outsideOptions);
  if (typeof given.run !== "function") throw refuse("needs a handler with a run function");
  if (command.undoable && !given.undo) throw refuse("is undoable, so its handler needs an undo function");
  for (const [name, value] of Object.entries(given)) {
    if (value === undefined || (name === "outside" && typeof value === "boolean")) continue;
    if (name === "publishes" || name === "starts") continue;
    if (name === "outside") throw refuse("needs true or false for outside");
    if (!given.outside && !(name in localOptions)) throw refuse(`has ${name}, which needs outside: true`);
    if (name !== "keyLifetime" && typeof value !== "function") throw refuse(`needs a function for ${name}`);
    if (!command.undoable && undoHooks.includes(name)) {
      throw refuse(`has ${name}, but the contract does not declare it undoable`);
    }
  }
  if (given.outside && given.keyLifetime === undefined) throw refuse(needsKeyLifetime);
}
