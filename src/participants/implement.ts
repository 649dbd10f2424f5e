import { type Reacting, reacting } from "../choreography/reacting.js";
import { EventRegistry } from "../choreography/registry.js";
import { type Command, type Contract, commandName } from "../core/contract.js";
import { SkaldError } from "../core/errors.js";
import { checkName } from "../core/names.js";
import type { CommandMessage, Reply } from "../core/protocol.js";
import { retryReply } from "../core/retry-reply.js";
import { isSchema } from "../core/schema.js";
import { type MaybePromise, orElse } from "../runtime/maybe-promise.js";
import type { Bus } from "../transport/bus.js";
import type { Barrier, HandleOptions } from "./barrier/barrier.js";
import { type CompleteOptions, type Completion, complete } from "./barrier/completion.js";
import { LocalBarrier, type LocalHandler } from "./barrier/local.js";
import { OutsideBarrier, type OutsideHandler } from "./barrier/outside.js";
import { EffectReports } from "./barrier/reports.js";
import { claim } from "./barrier/row.js";
import { withoutSpent } from "./barrier/spent.js";
import { checkHandler, type Handlers, type VerdictFor } from "./handlers.js";
import type { Store } from "./stores/store.js";

/** A registered symbol, because an application and the command line may each load their own copy of Skald. */
export const serving: unique symbol = Symbol.for("skald.participant");

/** A contract's handlers behind their barrier. */
export interface Participant {
  readonly name: string;
  readonly contract: Contract;
  readonly store: Store;
  /** Puts one message through the barrier, without NATS. It never rejects: any failure is a `retry` reply. */
  handle(command: string, message: CommandMessage, options?: HandleOptions): Promise<Reply>;
  readonly [serving]: {
    /** `handle`, with a promise only if something has to be waited for. */
    reply(command: string, message: CommandMessage, options: HandleOptions): MaybePromise<Reply>;
    /** Nothing unless the command's handler is an outside one. */
    keyLifetimeMs(command: string): number | undefined;
    /** The connections that it is being served on. */
    readonly buses: Bus[];
    readonly registry: EventRegistry;
  };
}

export interface Subscriber<Tx = unknown> extends Participant, Reacting<Tx> {}

export interface Implementation<C extends Contract, Tx = unknown> extends Subscriber<Tx> {
  /** Gives an outside command its verdict, as from a webhook, and wakes its saga. Repeats are harmless. */
  complete<Name extends keyof C & string>(
    command: Name,
    key: string,
    verdict: VerdictFor<C[Name]>,
    options?: CompleteOptions,
  ): Promise<Completion>;
}

export function isParticipant(value: unknown): value is Participant {
  return typeof value === "object" && value !== null && serving in value;
}

/** Gives each command of a contract its handler. */
export function implement<C extends Contract, Tx>(
  contract: C,
  store: Store<Tx>,
  handlers: NoInfer<Handlers<C, Tx>>,
): Implementation<C, Tx> {
  return build(participantOf(contract), contract, store, handlers);
}

/** A participant with no commands, which only subscribes and publishes. */
export function subscriber<Tx>(name: string, store: Store<Tx>): Subscriber<Tx> {
  return build(checkName(name, "the subscriber's name"), {}, store, {});
}

function build<C extends Contract, Tx>(
  name: string,
  contract: C,
  store: Store<Tx>,
  handlers: object,
): Implementation<C, Tx> {
  if (typeof store?.rows?.change !== "function") {
    throw new SkaldError("invalid", `${name} needs a store: sqlite(db), postgres(pool) or memory()`);
  }
  const given = (handlers ?? {}) as Record<string, unknown>;
  const stray = Object.keys(given).find((key) => !Object.hasOwn(contract, key));
  if (stray) throw new SkaldError("invalid", `${name} has a handler for ${stray}, which its contract does not declare`);

  const buses: Bus[] = [];
  const registry = new EventRegistry(name, store, () => buses.map(({ subjects }) => subjects.namespace));
  const entries = new Map<string, { command: Command; fullName: string; barrier: Barrier }>();
  for (const [key, command] of Object.entries(contract)) {
    checkHandler(command, given[key]);
    const handler = given[key] as LocalHandler | OutsideHandler;
    const needs = { undoable: command.undoable, outside: !!handler.outside };
    const rows = registry.rowsFor(command.name, handler, withoutSpent(store.rows, needs));
    const barrier = handler.outside
      ? new OutsideBarrier(command, handler, rows, new EffectReports(name, store.events))
      : new LocalBarrier(command, handler, rows);
    entries.set(command.name, { command, fullName: commandName(command), barrier });
  }

  const reply = (command: string, message: CommandMessage, options: HandleOptions): MaybePromise<Reply> =>
    orElse(
      () => {
        const entry = entries.get(command);
        if (!entry) throw new Error(`${name} has no command ${command}`);
        const now = Math.floor((options.now ?? Date.now)());
        return entry.barrier.handle(
          message,
          claim(entry.fullName, message, options.namespace ?? "skald", now),
          message.failure ? { ...options, payloads: [options.payloads, message.failure.data] } : options,
        );
      },
      (error) => {
        options.onThrow?.(error);
        return retryReply(error, [message.input, message.failure?.data]);
      },
    );

  const keyLifetimeMs = (command: string): number | undefined => {
    const barrier = entries.get(command)?.barrier;
    return barrier instanceof OutsideBarrier ? barrier.keyLifetimeMs : undefined;
  };

  return {
    name,
    contract,
    store,
    ...(reacting<Tx>(registry) as Pick<Implementation<C, Tx>, keyof Reacting<Tx>>),
    handle: async (command, message, options = {}) => reply(command, message, options),
    async complete(command, key, verdict, options = {}) {
      const entry = entries.get(command);
      if (!(entry?.barrier instanceof OutsideBarrier)) {
        throw new SkaldError("invalid", `${name} has no outside command ${command}, so there is nothing to complete`);
      }
      return complete({ command: entry.command, barrier: entry.barrier, buses }, key, verdict, options);
    },
    [serving]: { reply, keyLifetimeMs, buses, registry },
  };
}

function participantOf(contract: Contract): string {
  const commands = Object.values(contract ?? {});
  const name = commands[0]?.participant;
  if (name && commands.every((command) => command?.participant === name && isSchema(command.input))) return name;
  throw new SkaldError("invalid", "implement() needs one participant's contract, with at least one command");
}
