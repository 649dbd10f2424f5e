import { AttemptError } from "./causes.js";
import { SkaldError } from "./errors.js";
import type { RetryReply } from "./protocol.js";
import { isThenable } from "./stepwise.js";
import { describeThrown } from "./thrown.js";

/** The reply to a command whose handling threw. The values of `payloads` are masked in its message. */
export function retryReply(thrown: unknown, payloads: readonly unknown[] = []): RetryReply {
  const message = describeThrown(thrown, payloads);
  if (!(thrown instanceof AttemptError)) return { outcome: "retry", code: "threw", message };
  const { code, final, afterMs } = thrown;
  return { outcome: "retry", code, message, ...(final && { final }), ...(afterMs !== undefined && { afterMs }) };
}

/** Runs a check of a payload, and makes its failure an attempt's, with the cause `invalid` or `tooLarge`. */
export function refusingMisfit<T>(payload: unknown, check: () => T): T {
  const refuse = (error: unknown): never => {
    const code = error instanceof SkaldError && error.code === "tooLarge" ? error.code : "invalid";
    throw new AttemptError(code, describeThrown(error, [payload]));
  };
  try {
    const result = check();
    return isThenable(result) ? (result.then(undefined, refuse) as T) : result;
  } catch (error) {
    return refuse(error);
  }
}
