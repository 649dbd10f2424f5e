// The few JetStream calls that Skald's stores share.

import { setTimeout as sleep } from "node:timers/promises";
import type { JetStreamManager, MsgRequest, NatsConnection, NatsError, StreamInfo } from "nats";
import { shareAcrossCopies } from "../../core/copies.js";
import { SkaldError } from "../../core/errors.js";
import { retry } from "../../runtime/retry.js";
import type { Bus, Headers } from "../bus.js";
import { NoAnswer } from "../requester.js";
import { StorageFault } from "../storage-fault.js";

/** JetStream's own error codes. */
export const Code = {
  noMessage: 10037,
  notEnabledForAccount: 10039,
  noStream: 10059,
  wrongLastSequence: 10071,
  notClustered: 10074,
  /** Another write to the subject has yet to be stored. */
  writeInFlight: 10164,
} as const;

const storageFullCodes = [10002, 10023, 10047, 10077, 10122];

export class JetStreamError extends SkaldError {
  static {
    shareAcrossCopies(JetStreamError, "JetStreamError");
  }

  readonly apiCode: number;
  readonly storageFull: boolean;

  constructor(apiCode: number, description: string) {
    const storageFull = storageFullCodes.includes(apiCode);
    super("unavailable", storageFull ? `the broker's storage is full: ${description}` : `JetStream: ${description}`);
    this.apiCode = apiCode;
    this.storageFull = storageFull;
  }
}

export function hasCode(error: unknown, apiCode: number): boolean {
  return error instanceof JetStreamError && error.apiCode === apiCode;
}

export { StorageFault };

export function requireFormat(found: unknown, known: number, what: string): void {
  if (found === known) return;
  throw new StorageFault(
    `${what} has format ${String(found)}, and this release of Skald reads format ${known}: upgrade it`,
  );
}

export const requestTimeoutMs = 2000;
const rivalWriteMs = 20;

export function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.isBuffer(bytes) ? bytes : Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
}

function readAnswer<T>(data: Uint8Array): T {
  const answer = JSON.parse(asBuffer(data).toString());
  if (answer.error) throw new JetStreamError(answer.error.err_code, answer.error.description);
  return answer;
}

/** Runs a call of the client's JetStream manager, in the bus's domain and with Skald's errors. */
export async function manage<T>(bus: Bus, call: (manager: JetStreamManager) => Promise<T>): Promise<T> {
  // Unlike the client's own requests, the bus's keep their order among its messages and fail once the connection drops.
  const request = (subject: string, data: Uint8Array): Promise<unknown> => bus.request(subject, data, requestTimeoutMs);
  const connection: NatsConnection = Object.assign(Object.create(bus.nats), { request });
  try {
    return await call(await connection.jetstreamManager({ apiPrefix: bus.jsPrefix, checkAPI: false }));
  } catch (error) {
    const refusal = (error as NatsError).api_error;
    throw refusal ? new JetStreamError(refusal.err_code ?? 0, refusal.description) : error;
  }
}

/** For the calls that the manager lacks, or whose answers it does not pass on whole. */
export async function api<T>(bus: Bus, call: string, body?: object): Promise<T> {
  const data = Buffer.from(body ? JSON.stringify(body) : "");
  return readAnswer((await bus.request(`${bus.jsPrefix}.${call}`, data, requestTimeoutMs)).data);
}

export function streamInfo(bus: Bus, stream: string): Promise<StreamInfo> {
  return manage(bus, ({ streams }) => streams.info(stream));
}

/** After a write to its disk has failed, nats-server ignores the stream's writes, and tells a client nothing of why. */
const fullDiskAdvice =
  ", though the broker is up. If this lasts, its disk is or was full: make room, then restart nats-server";
/** Nor does a single server acknowledge a write that replaces a damaged message. A log's writes replace none. */
const damageAdvice =
  ". If that does not help, this subject's last record may have failed its checksum: restore its stream";
const wholeStreamCheck = "Nats-Expected-Last-Sequence";
const probeTimeoutMs = 250;

function answersAtAll(bus: Bus): Promise<boolean> {
  return bus.request(`${bus.jsPrefix}.INFO`, new Uint8Array(), probeTimeoutMs).then(
    ({ data }) => !JSON.parse(asBuffer(data).toString()).error,
    () => false,
  );
}

/**
 * Stores one message and returns its sequence. With `after`, only if that is still the stream's last sequence.
 * A message whose request fails may yet be stored. No message id is set: with one, some servers acknowledge a write
 * that they never stored.
 */
export function store(bus: Bus, subject: string, data: Uint8Array, after?: number): Promise<number> {
  return storeIf(bus, subject, data, after === undefined ? undefined : { [wholeStreamCheck]: String(after) });
}

/** Stores a message only if `after` is still the last on its subject, or 0 for none. Says whether it did. */
export async function storeIfLast(bus: Bus, subject: string, data: Uint8Array, after: number): Promise<boolean> {
  try {
    await storeIf(bus, subject, data, { "Nats-Expected-Last-Subject-Sequence": String(after) });
    return true;
  } catch (error) {
    if (hasCode(error, Code.wrongLastSequence)) return false;
    throw error;
  }
}

/**
 * `storeIfLast` for a caller who reads again after losing the race. On a cluster, the usual way to lose it is to meet the
 * rival's write on its way. That counts as not stored too, though the rival's may never land.
 */
export function replaceOnSubject(bus: Bus, subject: string, data: Uint8Array, after: number): Promise<boolean> {
  return storeIfLast(bus, subject, data, after).catch((error) => {
    if (!hasCode(error, Code.writeInFlight)) throw error;
    return sleep(rivalWriteMs, false);
  });
}

async function storeIf(bus: Bus, subject: string, data: Uint8Array, headers: Headers | undefined): Promise<number> {
  const receipt = await bus.request(subject, data, requestTimeoutMs, headers).catch(async (error) => {
    if (error instanceof NoAnswer && error.why === "timeout" && (await answersAtAll(bus)))
      error.message += fullDiskAdvice + (headers?.[wholeStreamCheck] ? "" : damageAdvice);
    throw error;
  });
  const { seq } = readAnswer<{ seq?: number }>(receipt.data);
  if (!seq) throw new SkaldError("unavailable", `the write to ${subject} was acknowledged without a sequence`);
  return seq;
}

export interface Stored {
  readonly seq: number;
  readonly data: Uint8Array;
}

export interface StoredMessage extends Stored {
  readonly subject: string;
  /** When the broker stored it, in milliseconds by its own clock. */
  readonly at: number;
}

export type Which = { seq: number; next_by_subj?: string } | { last_by_subj: string };

/**
 * The word of the stream's leader, which may be the one damaged replica. It is only for a caller to whom a wrong "none" does
 * no harm, or who has a proof of its own. Everyone else calls `readMessage`.
 */
export async function fetchFromLeader(bus: Bus, stream: string, which: Which): Promise<StoredMessage | undefined> {
  try {
    const { seq, time, subject, data } = await manage(bus, ({ streams }) =>
      streams.getMessage(stream, which as MsgRequest),
    );
    return { seq, at: time.getTime(), subject, data: asBuffer(data) };
  } catch (error) {
    if (hasCode(error, Code.noMessage)) return undefined;
    throw error;
  }
}

/** Leaves room in a message for headers and our own framing. */
export function splitToFit(bus: Bus, bytes: Uint8Array): Uint8Array[] {
  const size = Math.min(bus.maxPayload, 1024 * 1024) - 512;
  const parts = [];
  for (let start = 0; start < bytes.length; start += size) parts.push(bytes.subarray(start, start + size));
  return parts;
}

/** Repeats an operation while the broker is unavailable, until the signal ends it. Any other error is final. */
export function retryWhileUnavailable<T>(
  signal: AbortSignal,
  operation: () => Promise<T>,
  onTrouble?: (error: SkaldError) => void,
): Promise<T> {
  const mayRepeat = (error: unknown): boolean => {
    if (!(error instanceof SkaldError && error.retryable)) return false;
    onTrouble?.(error);
    return true;
  };
  return retry(operation, { mayRepeat, signal, firstPauseMs: 25, maxPauseMs: 500 });
}
