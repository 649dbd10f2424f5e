// Why an attempt got no verdict. Programs branch on these codes, and they are all that a caller learns of an error.

const causeCodes = [
  // From a participant, in a `retry` reply.
  /** A handler, or its store, threw. */
  "threw",
  "busy",
  /** A handler asked to be tried again later. */
  "retryAfter",
  /** A handler has not finished in its time. */
  "hung",
  /** A command or a reply is not of the protocol's shape. */
  "malformed",
  /** A payload does not fit its schema. */
  "invalid",
  "tooLarge",
  /** The barrier lacks a row that it must have had. */
  "noRow",
  /** The attempt is from a partition's earlier owner, or older than rows that have been pruned. */
  "stale",
  /** No engine has confirmed that its log contains what the participant's rows have seen. */
  "unconfirmed",
  /** An outside provider may have forgotten the key, and no hook can ask it. */
  "keyExpired",
  /** A `retry` reply, or a stored error, that gives no code that this version knows. */
  "failed",

  // From the engine.
  /** Nobody is subscribed to the command's subject. */
  "unheard",
  "noAnswer",
  /** The command could not be published. */
  "unsent",
  /** The participant answered `fenced` to a run or an undo. */
  "fenced",
  /** The participant rejected an op that must succeed. */
  "rejected",
  /** The op's time ran out before its turn to be sent came. */
  "queued",
] as const;

export type CauseCode = (typeof causeCodes)[number];

export function toCauseCode(code: unknown): CauseCode {
  return causeCodes.includes(code as CauseCode) ? (code as CauseCode) : "failed";
}

export interface AttemptErrorOptions extends ErrorOptions {
  /** No repeat can help, so the saga is stuck at once. */
  readonly final?: boolean;
  readonly afterMs?: number;
}

/** Thrown on the participant's side to answer `retry` with a cause code. */
export class AttemptError extends Error {
  override readonly name = "AttemptError";
  readonly code: CauseCode;
  readonly final: boolean;
  readonly afterMs: number | undefined;

  constructor(code: CauseCode, message: string, options: AttemptErrorOptions = {}) {
    super(message, options);
    this.code = code;
    this.final = options.final ?? false;
    this.afterMs = options.afterMs;
  }
}
