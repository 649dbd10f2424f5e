import { type RefusedField, SkaldError } from "./errors.js";
import { describeThrown } from "./thrown.js";

/** The user's code refused a payload, or threw on it. The message is for the payload's sender, and `detail` for operators. */
export class Misfit extends SkaldError {
  readonly detail: string;
  readonly threw: boolean;

  /** `culprit` names that code, as in "the schema of input". */
  constructor(error: unknown, culprit: string, payload: unknown, field?: RefusedField) {
    const threw = !(error instanceof SkaldError);
    if (threw) super("invalid", `${culprit} threw; the engine's log has the error`);
    else super(error.code, error.message, field);
    this.threw = threw;
    this.detail = (threw ? `${culprit} threw ` : "") + describeThrown(error, [payload]);
  }
}
