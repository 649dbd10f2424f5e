// The barrier's table: what each op does to a row in each state. docs/participants.md shows it.
import { AttemptError } from "../../core/causes.js";
import type { CommandMessage, Op, Reply } from "../../core/protocol.js";
import { fenced, inDoubt, type Row, type RowState, undoReply } from "./row.js";
import { payloadsGone } from "./spent.js";

export type Move =
  /** Let the command take effect. */
  | "run"
  /** Store that it never ran, so that it never will. */
  | "fence"
  /** Move an outside call on, without giving it up. */
  | "advance"
  /** Learn what became of an outside call, then go by the row again. */
  | "resolve"
  /** Take the effect back. */
  | "undo"
  /** Change nothing: the row has the answer. */
  | "answer"
  /** Change nothing, and fail: the journal knows of an effect that this database does not. */
  | "reportLoss";

/** The state `claimed` means that the key had no row. */
const table: Record<Op | "undoOfDone", Record<RowState, Move>> = {
  run: {
    claimed: "run",
    intent: "advance",
    pending: "advance",
    done: "answer",
    rejected: "answer",
    fenced: "answer",
    undone: "answer",
  },
  settle: {
    claimed: "fence",
    intent: "resolve",
    pending: "resolve",
    done: "answer",
    rejected: "answer",
    fenced: "answer",
    undone: "answer",
  },
  // The saga never saw a verdict, so a missing row means that the run has not arrived.
  undo: {
    claimed: "fence",
    intent: "resolve",
    pending: "resolve",
    done: "undo",
    rejected: "answer",
    fenced: "answer",
    undone: "answer",
  },
  // The saga saw the step done, so a missing row was lost, and a fence would call an effect undone that still stands.
  undoOfDone: {
    claimed: "reportLoss",
    intent: "resolve",
    pending: "resolve",
    done: "undo",
    rejected: "reportLoss",
    fenced: "reportLoss",
    undone: "answer",
  },
};

export function nextMove(
  { op, ran, accepted }: Pick<CommandMessage, "op" | "ran" | "accepted">,
  state: RowState,
): Move {
  // The provider has the call. A fence would promise what nobody has asked it, and a run might come after it forgot the key.
  if (accepted && state === "claimed") return "reportLoss";
  return table[op === "undo" && ran ? "undoOfDone" : op][state];
}

/** What a row answers once its move is made. */
export function replyOf(op: Op, row: Row): Reply {
  if (inDoubt(row)) return { outcome: "pending" };
  if (op === "undo") return undoReply;
  if (row.state === "undone" || row.state === "fenced") return fenced;
  if (row.reply) return row.reply;
  throw payloadsGone(row);
}

/** The failure of `reportLoss`. */
export function lossOf({ command, state }: Row): Error {
  const has = state === "claimed" ? "has no row for it" : `has it as ${state}`;
  return new AttemptError(
    "noRow",
    `the journal has ${command} as done or pending, and this database ${has}, so nothing was changed: ` +
      "the database was replaced or restored, or the participant's replicas do not share one",
  );
}
