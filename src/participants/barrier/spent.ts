// A row keeps a payload only while an undo, a repeat or a provider's hook can need it.
import { AttemptError } from "../../core/causes.js";
import { andThen } from "../../runtime/maybe-promise.js";
import type { RowChanger } from "../stores/store.js";
import { inDoubt, type Row } from "./row.js";

interface Needs {
  readonly undoable: boolean;
  readonly outside: boolean;
}

/** Rows that store no more than that. The barrier above them still decides on a new row with its input. */
export function withoutSpent(rows: RowChanger, { undoable, outside }: Needs): RowChanger {
  const keep = (row: Row): Row => {
    if (inDoubt(row) || (undoable && row.state === "done")) return row;
    return { ...row, input: undefined, seen: undefined, reply: row.state === "undone" ? undefined : row.reply };
  };
  return {
    change: (claim, decide, hints) =>
      rows.change(
        undoable || outside ? claim : { ...claim, input: undefined },
        (found, session) => {
          const row = found.state === "claimed" && found.input === undefined ? claim : found;
          return andThen(decide(row, session), (next) => (next === row ? found : keep(next)));
        },
        hints,
      ),
  };
}

/** The row of a saga that has ended. An outside call without a verdict still needs its input, for `record`. */
export function emptied(row: Row): Row {
  return inDoubt(row) ? row : { ...row, input: undefined, seen: undefined, reply: undefined };
}

/** Only an attempt that is very late meets such a row, or one from a saga that a restore has brought back to life. */
export function payloadsGone({ command, state }: Row): Error {
  const message = `${command} is ${state}, and its row has given up its payloads, since an engine said that the saga had ended`;
  return new AttemptError("noRow", message, { final: true });
}
