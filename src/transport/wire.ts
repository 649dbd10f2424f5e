import { toCauseCode } from "../core/causes.js";
import { clip, type ErrorCode, messageOf, type RefusedField, SkaldError } from "../core/errors.js";
import { checkId, checkName } from "../core/names.js";
import { isMap, toPayload } from "../core/payload.js";
import type { CommandMessage, Failure, LogPosition, Reply } from "../core/protocol.js";
import { maxDetailLength } from "../core/thrown.js";
import { abridge } from "./abridge.js";
import type { Bus, Headers, Message } from "./bus.js";
import { decode, encode, encodingOf } from "./codec.js";
import type { IsAnswer } from "./requester.js";

export const httpCodes: Record<ErrorCode, number> = {
  invalid: 400,
  notFound: 404,
  conflict: 409,
  tooLate: 410,
  tooLarge: 413,
  busy: 429,
  unavailable: 503,
};

/** Answers a request in its own encoding. */
export function answer(bus: Bus, request: Message, body: object): void {
  const data = encode(body, encodingOf(request.data));
  const shorter = data.length > bus.maxPayload && abridge(body);
  if (shorter) answer(bus, request, shorter);
  else if (data.length <= bus.maxPayload) bus.respond(request, data);
  else refuse(bus, request, new SkaldError("tooLarge", "the answer is larger than the NATS server's max_payload"));
}

/** Answers with an error. Anything but a `SkaldError` is our own trouble, so the caller may try again. */
export function refuse(bus: Bus, request: Message, error: unknown): void {
  const code = error instanceof SkaldError ? error.code : "unavailable";
  const message = messageOf(error);
  const field = error instanceof SkaldError && error.field;
  bus.respond(request, encode({ error: { code, message, ...(field && { field }) } }, encodingOf(request.data)), {
    "Nats-Service-Error": message,
    "Nats-Service-Error-Code": String(httpCodes[code]),
  });
}

/** Skald answers in the request's encoding. A stream that records the subject answers too, with its receipt in JSON. */
function isMessagePack(message: Message): boolean {
  return encodingOf(message.data) === "msgpack";
}

/** Sends one request to an engine and returns its answer, or throws its error. */
export async function ask<T>(
  bus: Bus,
  subject: string,
  body: object,
  timeoutMs: number,
  headers?: Headers,
  isAnswer: IsAnswer = isMessagePack,
): Promise<T> {
  const reply = decode((await bus.request(subject, encode(body), timeoutMs, headers, isAnswer)).data);
  if (!isMap(reply.error)) return reply as T;
  const { code, message, field } = reply.error;
  throw new SkaldError(code as ErrorCode, String(message), field as RefusedField | undefined);
}

/** Checks the shape of a participant's reply. Its payloads are checked against the contract later. */
export function readReply(body: unknown): Reply {
  if (!isMap(body)) throw new SkaldError("invalid", "the reply must be a map");
  const { outcome, output, code, data, message, final, afterMs } = body;
  switch (outcome) {
    case "done":
      return output === undefined ? { outcome } : { outcome, output: toPayload(output, "output") };
    case "rejected": {
      const rejection = { outcome, code: checkId(code, "the rejection's code") };
      return data === undefined ? rejection : { ...rejection, data: toPayload(data, "data") };
    }
    case "fenced":
    case "pending":
      return { outcome };
    case "retry":
      return {
        outcome,
        code: toCauseCode(code),
        message: typeof message === "string" ? clip(message, maxDetailLength) : "the participant asked for a retry",
        ...(final === true && { final }),
        ...(typeof afterMs === "number" && afterMs > 0 && { afterMs }),
      };
    default:
      throw new SkaldError("invalid", "the reply's outcome must be done, rejected, fenced, pending or retry");
  }
}

/** Checks the shape of a command. Its input is checked against the contract later. */
export function readCommand(body: Record<string, unknown>): CommandMessage {
  const { op, step, attempt, failure } = body;
  if (op !== "run" && op !== "undo" && op !== "settle")
    throw new SkaldError("invalid", "op must be run, undo or settle");
  if (typeof step !== "string") throw new SkaldError("invalid", "step must be a string");
  return {
    op,
    key: checkId(body.key, "key"),
    saga: checkName(body.saga, "saga"),
    id: checkId(body.id),
    step,
    attempt: typeof attempt === "number" ? attempt : 1,
    input: toPayload(body.input, "input"),
    failure: isMap(failure) ? (failure as unknown as Failure) : undefined,
    position: body.position === undefined || body.position === null ? undefined : readPosition(body.position),
    ran: body.ran === true || undefined,
    accepted: body.accepted === true || undefined,
  };
}

export function readPosition(value: unknown): LogPosition {
  const { namespaceId, partition, epoch, seq } = isMap(value) ? value : ({} as Record<string, unknown>);
  if (typeof namespaceId === "string" && isCount(partition) && isCount(epoch) && isCount(seq)) {
    return { namespaceId, partition, epoch, seq };
  }
  throw new SkaldError("invalid", "a position must have a namespaceId, a partition, an epoch and a seq");
}

function isCount(value: unknown): value is number {
  return Number.isSafeInteger(value) && (value as number) >= 0;
}
