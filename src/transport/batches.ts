// The envelopes in which several commands, or several replies, share one NATS message.
import { SkaldError } from "../core/errors.js";
import { isMap } from "../core/payload.js";
import { sizeOf } from "../core/size.js";
import type { Bus } from "./bus.js";
import { encode, looksRepaired, msgpack } from "./codec.js";

/** On a command it asks whether the replica takes batches. On the reply it has the replica's token. */
export const batchHeader = "Skald-Batch";

/** A receiver decodes a batch whole, so this also bounds the memory and the time that one takes. */
const maxBatchBytes = 64 * 1024;

/** A command whose payload takes more memory than this gains nothing from a batch. */
const maxBatchedBytes = 4096;

export interface CommandBatch {
  readonly command: string;
  readonly commands: readonly unknown[];
  /** For each command, what its own message would have had as headers. */
  readonly headers?: readonly unknown[];
}

/** A reply, after the index of its command in the batch. */
export type BatchedReply<Reply = unknown> = readonly [index: number, reply: Reply];

/**
 * Calls `send` for as few runs of the items as fit in a message each. An item that is too large by itself is passed on
 * all the same.
 */
export function inMessages<Item>(
  { maxPayload }: Pick<Bus, "maxPayload">,
  items: readonly Item[],
  envelopeOf: (items: readonly Item[]) => object,
  send: (data: Uint8Array, items: readonly Item[]) => void,
): void {
  const data = encode(envelopeOf(items));
  const parts = Math.min(items.length, Math.ceil(data.length / Math.min(maxPayload, maxBatchBytes)));
  if (parts <= 1) send(data, items);
  else for (const part of deal(items, parts)) inMessages({ maxPayload }, part, envelopeOf, send);
}

/** Cuts a list into up to `count` runs of about one length, none of them empty. */
export function deal<Item>(items: readonly Item[], count: number): (readonly Item[])[] {
  const runs = Math.min(count, items.length);
  const start = (run: number): number => Math.floor((run * items.length) / runs);
  return Array.from({ length: runs }, (_, run) => items.slice(start(run), start(run + 1)));
}

export function readCommandBatch(data: Uint8Array): CommandBatch {
  const { command, commands, headers } = unpackEnvelope(data);
  if (typeof command !== "string" || !Array.isArray(commands))
    throw new SkaldError("invalid", "a batch must have a command's name, and a list of commands");
  return { command, commands, headers: Array.isArray(headers) ? headers : undefined };
}

export function readReplyBatch(data: Uint8Array): BatchedReply[] {
  const { replies } = unpackEnvelope(data);
  if (!Array.isArray(replies)) throw new SkaldError("invalid", "a batch must have a list of replies");
  return replies.filter((pair): pair is BatchedReply => Array.isArray(pair) && Number.isInteger(pair[0]));
}

/**
 * One command of a batch, as `decode` would give it. Only its own bytes can tell whether the decoder has
 * changed it, so one that looks changed is refused. Its next attempt travels alone.
 */
export function decodeMember(member: unknown): Record<string, unknown> {
  if (!isMap(member)) throw new SkaldError("invalid", "the body must be a map");
  if (looksRepaired(member)) throw new SkaldError("invalid", "the body cannot be read exactly as part of a batch");
  return member;
}

/** Whether a payload can travel in a batch. */
export function fitsBatch(payload: unknown): boolean {
  return sizeOf(payload) <= maxBatchedBytes && !looksRepaired(payload);
}

function unpackEnvelope(data: Uint8Array): Record<string, unknown> {
  try {
    const envelope = msgpack.unpack(data);
    if (isMap(envelope)) return envelope;
  } catch {
    // The parser quotes the body in its message, which may reach a log.
  }
  throw new SkaldError("invalid", "a batch must be a MessagePack map");
}
