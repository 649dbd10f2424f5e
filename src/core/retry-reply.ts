import { AttemptError } from "./causes.js";
import { messageOf } from "./errors.js";
import type { RetryReply } from "./protocol.js";

/** The reply to a command whose handling threw. */
export function retryReply(thrown: unknown): RetryReply {
  const message = messageOf(thrown);
  if (!(thrown instanceof AttemptError)) return { outcome: "retry", code: "threw", message };
  const { code, final, afterMs } = thrown;
  return { outcome: "retry", code, message, ...(final && { final }), ...(afterMs !== undefined && { afterMs }) };
}
