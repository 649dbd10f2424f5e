import { toStoredText } from "../core/json-form.js";
import type { Send } from "../core/pending.js";
import type { CommandMessage } from "../core/protocol.js";

const contents = new WeakMap<Send, { readonly message: CommandMessage; readonly text: string }>();

/** All of a message but the attempt's number. Schedules that share a decision share its sends, and so this text. */
export function contentOf(send: Send, message: CommandMessage): string {
  const known = contents.get(send);
  if (known && differsInAttemptOnly(known.message, message)) return known.text;
  const text = toStoredText([send.task.command, { ...message, attempt: undefined }]);
  contents.set(send, { message, text });
  return text;
}

function differsInAttemptOnly(one: CommandMessage, other: CommandMessage): boolean {
  let field: keyof CommandMessage;
  for (field in one) if (field !== "attempt" && one[field] !== other[field]) return false;
  return true;
}
