import type { Command } from "../../core/contract.js";
import type { Reply } from "../../core/protocol.js";
import { andThen, type MaybePromise } from "../../runtime/maybe-promise.js";
import type { LocalRun, LocalUndo } from "../handlers.js";
import type { RowChanger, Session } from "../stores/store.js";
import { inAttempt } from "./attempt.js";
import {
  type Barrier,
  type BarrierRequest,
  contextWith,
  type HandleOptions,
  inTransaction,
  undoContext,
} from "./barrier.js";
import { callHandler } from "./call-handler.js";
import { HandlerOutcomes } from "./handler-outcome.js";
import { decided, fenced, type Row } from "./row.js";
import { lossOf, nextMove, replyOf } from "./rules.js";
import { seeInput, seeVerdict } from "./seen.js";

export type LocalHandler = LocalRun<Command, unknown> & LocalUndo<Command, unknown>;

/** The barrier of a command whose handler writes in the same transaction as the row. */
export class LocalBarrier implements Barrier {
  readonly #command: Command;
  readonly #handler: LocalHandler;
  readonly #rows: RowChanger;
  readonly #mayReject: boolean;

  constructor(command: Command, handler: LocalHandler, rows: RowChanger) {
    this.#command = command;
    this.#handler = handler;
    this.#rows = rows;
    this.#mayReject = Object.keys(command.rejects).length > 0;
  }

  handle(request: BarrierRequest, claim: Row, options: HandleOptions): MaybePromise<Reply> {
    const { checkpoint } = options;
    const beforeCommit = (next: MaybePromise<Row>): MaybePromise<Row> =>
      checkpoint ? andThen(next, (changed) => andThen(checkpoint("beforeCommit"), () => changed)) : next;
    const decide = (row: Row, session: Session<unknown>): MaybePromise<Row> => {
      switch (nextMove(request, row.state)) {
        case "run":
          return beforeCommit(this.#run(row, session, request, options));
        case "undo":
          return beforeCommit(this.#undo(row, session, request, options));
        case "fence":
          return decided(row, fenced);
        case "answer":
          return row;
        case "reportLoss":
          throw lossOf(row);
        // A deploy that drops `outside: true` can leave such a row behind.
        case "advance":
        case "resolve":
          throw new Error(`${row.command} began as an outside effect, so only an outside handler can finish it`);
      }
    };
    const reclaims = request.op === "undo" ? "done" : undefined;
    const changing = this.#rows.change(claim, decide, { unwanted: options.unwanted, hasRow: request.ran, reclaims });
    return andThen(changing, (row) => replyOf(request.op, row));
  }

  #run(claimed: Row, session: Session<unknown>, request: BarrierRequest, options: HandleOptions): MaybePromise<Row> {
    const outcomes = new HandlerOutcomes();
    const ready = this.#mayReject ? session.savepoint() : undefined;
    const seeing = andThen(ready, () => seeInput(this.#command, claimed));
    return andThen(seeing, ({ row, input }) => {
      const known = Object.assign(contextWith(row, input), { reject: outcomes.reject });
      const context = inTransaction(inAttempt(known, request.attempt, options), session);
      const result = callHandler(row, options, session, () => this.#handler.run(context));
      const ruled = andThen(result, (returned) => outcomes.read(this.#command, returned));
      return andThen(ruled, (verdict) => {
        // It has taken no savepoint for these, and in a shared transaction a rollback would reach another command's.
        if (verdict.outcome !== "done" && verdict.outcome !== "rejected")
          throw new Error(`only an outside handler can rule "${verdict.outcome}"`);
        return andThen(verdict.outcome === "done" || session.rollBack(), () => seeVerdict(this.#command, row, verdict));
      });
    });
  }

  #undo(row: Row, session: Session<unknown>, request: BarrierRequest, options: HandleOptions): MaybePromise<Row> {
    const context = andThen(session.reclaim(), () => undoContext(this.#command, row, request));
    const result = andThen(context, (known) =>
      callHandler(row, options, session, () =>
        this.#handler.undo(inTransaction(inAttempt(known, request.attempt, options), session)),
      ),
    );
    return andThen(result, (): Row => ({ ...row, state: "undone" }));
  }
}
