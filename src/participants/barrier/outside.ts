import { AttemptError } from "../../core/causes.js";
import { type Command, commandName } from "../../core/contract.js";
import { toMs } from "../../core/duration.js";
import { SkaldError } from "../../core/errors.js";
import { clonePayload } from "../../core/payload.js";
import type { Reply, Verdict } from "../../core/protocol.js";
import { andThen, type MaybePromise } from "../../runtime/maybe-promise.js";
import type { OutsideRun, OutsideUndo, RecordContext } from "../handlers.js";
import type { ChangeHints, RowChanger, Session } from "../stores/store.js";
import { inAttempt } from "./attempt.js";
import {
  type Barrier,
  type BarrierRequest,
  commandContext,
  type HandleOptions,
  inTransaction,
  undoContext,
} from "./barrier.js";
import { callHandler } from "./call-handler.js";
import { HandlerOutcomes } from "./handler-outcome.js";
import type { EffectReports } from "./reports.js";
import { decided, fenced, inDoubt, type Row, undoReply } from "./row.js";
import { lossOf, nextMove, replyOf } from "./rules.js";
import { seeInput, seeVerdict } from "./seen.js";

export type OutsideHandler = OutsideRun<Command, unknown> & OutsideUndo<Command, unknown>;

type Finding = Verdict | { outcome: "pending" };

/**
 * The barrier of a command that calls another system: store an intent, call, store the answer. No lock is held during
 * a call, so every answer is stored only if the row is still in doubt, and the loser of a race answers from the row.
 */
export class OutsideBarrier implements Barrier {
  readonly keyLifetimeMs: number;
  readonly #command: Command;
  readonly #handler: OutsideHandler;
  readonly #rows: RowChanger;
  /** Absent where there is no saga to tell. */
  readonly #reports: EffectReports | undefined;

  constructor(command: Command, handler: OutsideHandler, rows: RowChanger, reports?: EffectReports) {
    this.#command = command;
    this.#handler = handler;
    this.#rows = rows;
    this.#reports = reports;
    this.keyLifetimeMs = toMs(handler.keyLifetime, `keyLifetime of ${commandName(command)}`);
  }

  async handle(request: BarrierRequest, claim: Row, options: HandleOptions): Promise<Reply> {
    const decide = (found: Row): MaybePromise<Row> => {
      const move = nextMove(request, found.state);
      if (move === "reportLoss") throw lossOf(found);
      if (move === "fence") return decided(found, fenced);
      if (move !== "run") return found;
      // An input that does not parse must leave no intent behind, or nothing could ever resolve it.
      return andThen(seeInput(this.#command, found), ({ row }): Row => ({ ...row, state: "intent" }));
    };
    const row = await this.#rows.change(claim, decide, { unwanted: options.unwanted, hasRow: request.ran });
    return this.#finish(request, { ...row, position: claim.position }, options);
  }

  /** The moves that call the provider, and so cannot be made while the row is locked. */
  async #finish(request: BarrierRequest, row: Row, options: HandleOptions): Promise<Reply> {
    switch (nextMove(request, row.state)) {
      case "advance":
        return replyOf(request.op, await this.#advance(row, request, options));
      case "resolve":
        return this.#finish(
          request,
          { ...(await this.#resolve(row, request, options)), position: row.position },
          options,
        );
      case "undo":
        await this.#undo(row, request, options);
        return undoReply;
      case "answer":
        return replyOf(request.op, row);
      case "reportLoss":
        throw lossOf(row);
      case "run":
      case "fence":
        throw new Error(`the row of ${row.command} was claimed and never stored`);
    }
  }

  /** Stores what is known of a call, unless the row has a verdict already. With `tellsOfChange`, `stored` says which. */
  async keepFinding(
    of: Row,
    finding: Finding,
    options: HandleOptions,
    { tellsOfChange }: Pick<ChangeHints, "tellsOfChange"> = {},
  ): Promise<{ row: Row; stored: boolean }> {
    const { logger, now = Date.now } = options;
    let stored = false;
    const ruledOut = ({ state }: Row): boolean => finding.outcome === "done" && state !== "done" && state !== "undone";
    const reclaims = this.#handler.record && finding.outcome !== "pending" ? "intent" : undefined;
    const row = await this.#change(of, { reclaims, tellsOfChange }, (found, session) => {
      stored = false;
      const { tx } = session.context;
      if (!inDoubt(found)) return andThen(ruledOut(found) && this.#reports?.ruledOut(tx, found), () => found);
      if (finding.outcome === "pending") return found.state === "pending" ? found : { ...found, state: "pending" };
      stored = true;
      return andThen(seeVerdict(this.#command, found, finding), (next) => {
        const reported = this.#reports?.changed(tx, { ...next, position: next.position ?? of.position }, now());
        const record = (): MaybePromise<unknown> =>
          this.#record({ ...next, state: found.state }, finding, session, options);
        return andThen(andThen(reported, record), () => next);
      });
    });
    if (ruledOut(row)) {
      const { saga, id, step, command, key, state } = row;
      logger?.error(
        { saga, id, step, command, key, state },
        "an effect landed after it was ruled out, and becomes a dead letter",
      );
    }
    return { row, stored };
  }

  #record(row: Row, verdict: Verdict, session: Session<unknown>, options: HandleOptions): MaybePromise<unknown> {
    if (!this.#handler.record) return;
    const context = andThen(session.reclaim(), () => commandContext(this.#command, row));
    return andThen(context, (known) =>
      callHandler(row, options, session, () =>
        this.#handler.record?.(inTransaction({ ...known, verdict: clonePayload(verdict) } as RecordContext, session)),
      ),
    );
  }

  /** Moves a command on without giving it up, for as long as that is safe. */
  async #advance(row: Row, request: BarrierRequest, options: HandleOptions): Promise<Row> {
    if (row.state === "pending") return this.#handler.status ? this.#ask("status", row, request, options) : row;
    if (this.#remembered(row.startedAt, options)) return this.#ask("run", row, request, options);
    if (this.#handler.reconcile) return this.#ask("reconcile", row, request, options);
    throw keyExpired(`this key, and ${row.command} has no reconcile hook to ask it`);
  }

  /** Gets a verdict for a settle or an undo, or throws. It never guesses. */
  async #resolve(row: Row, request: BarrierRequest, options: HandleOptions): Promise<Row> {
    const next = await (this.#handler.reconcile
      ? this.#ask("reconcile", row, request, options)
      : this.#advance(row, request, options));
    if (!inDoubt(next)) return next;
    throw new Error(`${row.command} is pending at its provider, and no reconcile hook has given a verdict`);
  }

  async #ask(
    hook: "run" | "status" | "reconcile",
    row: Row,
    request: BarrierRequest,
    options: HandleOptions,
  ): Promise<Row> {
    const outcomes = new HandlerOutcomes();
    const context = { ...(await commandContext(this.#command, row)), reject: outcomes.reject };
    const known = inAttempt(context, request.attempt, options);
    await options.checkpoint?.("beforeCall");
    const result = await callHandler<unknown>(row, options, undefined, () =>
      hook === "reconcile"
        ? this.#handler.reconcile?.(Object.assign(known, { fenced: () => outcomes.make("fenced") }))
        : this.#handler[hook]?.(Object.assign(known, { pending: () => outcomes.make("pending") })),
    );
    await options.checkpoint?.("afterCall");
    return (await this.keepFinding(row, await outcomes.read(this.#command, result), options)).row;
  }

  async #undo(done: Row, request: BarrierRequest, options: HandleOptions): Promise<void> {
    const known = await undoContext(this.#command, done, request);
    const now = Math.floor((options.now ?? Date.now)());
    const row = await this.#change(done, {}, (found) =>
      found.undoStartedAt === undefined ? { ...found, undoStartedAt: now } : found,
    );
    if (row.state !== "done") return;
    const hook = this.#remembered(row.undoStartedAt ?? now, options) ? "undo" : "reconcileUndo";
    if (!this.#handler[hook]) {
      throw keyExpired(`the undo's key, and ${row.command} has no reconcileUndo hook`);
    }
    await options.checkpoint?.("beforeCall");
    const keyed = inAttempt({ ...known, key: `${row.key}.undo`, runKey: row.key }, request.attempt, options);
    await callHandler(row, options, undefined, () => this.#handler[hook]?.(keyed));
    await options.checkpoint?.("afterCall");
    await this.#change(done, { reclaims: this.#handler.recordUndo && "done" }, (found, session) => {
      if (found.state !== "done") return found;
      // Made anew, since a store may run this again after the hook has changed what it was given.
      const recalled =
        this.#handler.recordUndo && andThen(session.reclaim(), () => undoContext(this.#command, done, request));
      const recorded = andThen(
        recalled,
        (context) =>
          context &&
          callHandler(found, options, session, () =>
            this.#handler.recordUndo?.(inTransaction(inAttempt(context, request.attempt, options), session)),
          ),
      );
      const next: Row = { ...found, state: "undone" };
      const report = (): MaybePromise<unknown> =>
        this.#reports?.changed(session.context.tx, { ...next, position: done.position }, (options.now ?? Date.now)());
      return andThen(andThen(recorded, report), () => next);
    });
  }

  #remembered(since: number, { now = Date.now }: HandleOptions): boolean {
    return now() - since < this.keyLifetimeMs;
  }

  /** Changes a row that must exist. */
  async #change(of: Row, hints: ChangeHints, decide: Parameters<RowChanger["change"]>[1]): Promise<Row> {
    await this.#reports?.open();
    return this.#rows.change(
      { ...of, state: "claimed" },
      (found, session) => {
        if (found.state === "claimed") throw new SkaldError("notFound", `${of.command} has no command with this key`);
        return decide(found, session);
      },
      { ...hints, hasRow: true },
    );
  }
}

/** Time only makes the key older, so no repeat can help. */
function keyExpired(detail: string): AttemptError {
  return new AttemptError("keyExpired", `the provider may have forgotten ${detail}`, { final: true });
}
