import { messageOf } from "../../core/errors.js";
import type { Replied } from "../../core/inputs.js";
import type { Reply } from "../../core/protocol.js";
import { sizeOf } from "../../core/size.js";
import { decode, encode } from "../../transport/codec.js";
import { readReply } from "../../transport/wire.js";
import type { Envelope } from "../saga/saga-actor.js";
import { Parcel } from "./parcel.js";

const maxDecodedReplyBytes = 512;
/** The same limit, for the memory that a decoded reply takes. */
const maxDecodedSize = 2048;

export function replyIn(body: Uint8Array): Reply {
  try {
    return readReply(decode(body));
  } catch (error) {
    return malformed(error);
  }
}

/** A reply that came in a batch. A large one gets a body of its own, in which it can wait. */
export function checkedReply(member: unknown): { reply: Reply; body?: Uint8Array } {
  try {
    const reply = readReply(member);
    return { reply, body: sizeOf(reply) > maxDecodedSize ? encode(reply) : undefined };
  } catch (error) {
    return { reply: malformed(error) };
  }
}

function malformed(error: unknown): Reply {
  return { outcome: "retry", code: "malformed", message: `the reply is malformed: ${messageOf(error)}` };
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
