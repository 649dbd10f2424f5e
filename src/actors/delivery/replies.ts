import { messageOf } from "../../core/errors.js";
import type { Replied } from "../../core/inputs.js";
import type { Reply } from "../../core/protocol.js";
import { decode } from "../../transport/codec.js";
import { readReply } from "../../transport/wire.js";
import type { Envelope } from "../saga/saga-actor.js";
import { Parcel } from "./parcel.js";

const maxDecodedReplyBytes = 512;

export function replyIn(body: Uint8Array): Reply {
  try {
    return readReply(decode(body));
  } catch (error) {
    return { outcome: "retry", code: "malformed", message: `the reply is malformed: ${messageOf(error)}` };
  }
}

/** A reply is never refused for want of memory. A long one waits for its saga as it came, and is decoded again then. */
export function replyEnvelope(input: Replied, body?: Uint8Array, onRefused?: Envelope["refused"]): Envelope {
  if (!body || body.length <= maxDecodedReplyBytes) return { input, refused: onRefused ?? (() => {}) };
  const { key, op } = input;
  const parcel = new Parcel(body);
  return {
    input: () => ({ type: "replied", key, op, reply: replyIn(parcel.read()) as Replied["reply"] }),
    done: () => parcel.release(),
    refused: (error) => {
      parcel.release();
      onRefused?.(error);
    },
  };
}
