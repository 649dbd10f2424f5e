// Why a saga is stuck, in the two forms that it is told in. A journaled message is the engine's own words, then after
// a colon any text from elsewhere. Operators get all of it. Callers and the dead-letter subject get the first part and a
// code, since what a handler throws may quote anyone's data.
import type { CauseCode } from "./causes.js";

/** The cause of the last failed attempt, or one that is no attempt's. */
export type ReasonCode =
  | CauseCode
  /** The time ran out without an error: a signal did not come, or a command stayed pending. */
  | "timedOut"
  /** The saga's actor keeps crashing. */
  | "crashed"
  /** The saga's code, or a schema, did not finish within its limits. */
  | "runaway"
  /** The definition that the saga started under is not loaded. */
  | "definition"
  /** The saga's journal is not whole. */
  | "lost";

export interface Reason {
  readonly message: string;
  readonly code: ReasonCode;
}

const phrases: Partial<Record<ReasonCode, string>> = {
  threw: "an error was thrown",
  busy: "the participant is busy",
  hung: "the handler does not finish",
  malformed: "a message is malformed",
  invalid: "a payload does not fit the contract",
  tooLarge: "a payload is too large",
  noRow: "the participant has no record of the run",
  keyExpired: "the provider may have forgotten the key",
  failed: "the participant asked for a retry",
  retryAfter: "the handler asked to be tried again later",
  stale: "the participant took the attempt for an old one",
  unconfirmed: "the participant could not confirm the saga's log",
  unheard: "nobody is listening",
  noAnswer: "no answer came",
  unsent: "the command could not be sent",
  queued: "its turn to be sent never came",
};

export function forCallers({ message, code }: Reason): string {
  if (code === "lost") return message;
  const [ownWords = "", detail] = message.split(": ", 2);
  return detail !== undefined && phrases[code] ? `${ownWords}: ${phrases[code]}` : ownWords;
}

/** The wording of format 1, which had no codes. It can no longer change, so here alone text is matched. */
const format1: readonly [RegExp, ReasonCode][] = [
  [/^the saga's code failed/, "threw"],
  [/^the saga's actor keeps crashing/, "crashed"],
  [/^version \d+ of saga /, "definition"],
  [/^\S+ answered fenced to /, "fenced"],
  [/^\S+ rejected \w+ with /, "rejected"],
  [/^([^:]*: )?nobody is listening on /, "unheard"],
  [/^([^:]*: )?no answer on /, "noAnswer"],
  [/^([^:]*: )?the reply does not fit the contract/, "invalid"],
  [/^(\S+ gave no verdict on \w+|signal .* did not come) within [^:]*$|^the saga's deadline passed$/, "timedOut"],
];

export function reasonOf(event: { message: string; cause?: string; reasonCode?: ReasonCode }): Reason {
  const { message, cause, reasonCode } = event;
  if (cause === "lost") return { message, code: cause };
  return { message, code: reasonCode ?? format1.find(([wording]) => wording.test(message))?.[1] ?? "failed" };
}
