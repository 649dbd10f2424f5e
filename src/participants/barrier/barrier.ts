import type { Logger } from "pino";
import type { Command } from "../../core/contract.js";
import type { CommandMessage, Reply } from "../../core/protocol.js";
import { andThen, type MaybePromise } from "../../runtime/maybe-promise.js";
import type { AttemptContext, CommandContext, TransactionContext, UndoContext } from "../handlers.js";
import type { Unwanted } from "../stores/driver.js";
import type { Session } from "../stores/store.js";
import type { Row } from "./row.js";
import { recall } from "./seen.js";
import { payloadsGone } from "./spent.js";

/**
 * The moments at which a crash leaves something different behind.
 * - `beforeCommit`: a SQL handler has returned, and its transaction is still open.
 * - `beforeCall`: an outside effect's intent is stored, and the provider is about to be called.
 * - `afterCall`: the provider has answered, and the answer is not stored yet.
 */
export type Checkpoint = "beforeCommit" | "beforeCall" | "afterCall";

export interface HandleOptions {
  /** The clock, in milliseconds since 1970. Default `Date.now`. */
  readonly now?: () => number;
  /** For test kits. Throw to crash at that moment, or return a promise to pause there. */
  readonly checkpoint?: (point: Checkpoint) => MaybePromise<unknown>;
  /** For test kits. Gets what was thrown, of which a reply holds only a masked line. */
  readonly onThrow?: (thrown: unknown) => void;
  /** For test kits. Each read of a handler's `attempt` passes through it. */
  readonly onReadAttempt?: (attempt: number) => number;
  /** For test kits. Called before a handler that gets `tx`. What it returns is awaited after that handler. */
  readonly onTransaction?: (session: Session<unknown>) => () => Promise<void>;
  /** The namespace that the command came from. Default "skald". */
  readonly namespace?: string;
  readonly logger?: Logger;
  /** Data that the handler is given apart from its command, to be masked in what is logged. */
  readonly payloads?: readonly unknown[];
  /** Gives the handler's `signal`. It is called only if the handler uses that. */
  readonly signal?: () => AbortSignal;
  /** For Skald's own use. */
  readonly unwanted?: Unwanted;
}

/** What a barrier is asked to do with a row. A command's message is one, and an event is only ever asked to `run`. */
export type BarrierRequest = Pick<CommandMessage, "op" | "attempt" | "ran" | "accepted" | "failure"> &
  Partial<Pick<CommandMessage, "input">>;

/** Takes one key's requests in any order and any number of times, and lets each effect land at most once. */
export interface Barrier {
  /** `claim` is the row to insert if the key has none. A throw means that the outcome is unknown. */
  handle(request: BarrierRequest, claim: Row, options: HandleOptions): MaybePromise<Reply>;
}

export function contextWith({ key, saga, id, step }: Row, input: unknown): CommandContext {
  return { input, key, saga, id, step };
}

export function commandContext(command: Command, row: Row, exactly = false): MaybePromise<CommandContext> {
  const recalled = recall(command.input, row.input, row.seen?.input, "input", exactly);
  return andThen(recalled, (input) => contextWith(row, input));
}

/** From the row, not the message: the saga may never have seen the reply. */
export function undoContext(
  command: Command,
  row: Row,
  { failure, input }: BarrierRequest,
): MaybePromise<Omit<UndoContext, keyof AttemptContext>> {
  if (!command.undoable) throw new Error(`${row.command} is done, and its contract does not declare it undoable`);
  if (row.reply?.outcome !== "done") throw payloadsGone(row);
  const stored = row.reply.output;
  // A command that became undoable after it ran kept no input, and an undo carries the one that was sent.
  const known = row.input === undefined ? { ...row, input } : row;
  return andThen(commandContext(command, known, true), (context) =>
    andThen(recall(command.output, stored, row.seen?.output, "output", true), (output) =>
      Object.assign(context, { output, failure }),
    ),
  );
}

/** Adds what a handler may use while the barrier's transaction is open. Every such handler's context passes here. */
export function inTransaction<Context extends object, Tx>(
  context: Context,
  session: Session<Tx>,
): Context & TransactionContext<Tx> {
  return Object.assign(context, session.context);
}
