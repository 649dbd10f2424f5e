// Reads around a damaged replica. NATS puts each reader on a random one, and does not know which of them are whole.

import { setTimeout as sleep } from "node:timers/promises";
import { SkaldError } from "../core/errors.js";
import { retry } from "../runtime/retry.js";
import type { Bus } from "../transport/bus.js";
import { fetchFromLeader, type Stored, streamInfo } from "../transport/jetstream/api.js";
import { findOutrunFollowers } from "../transport/jetstream/leader-damage.js";
import { readStream } from "../transport/jetstream/read-stream.js";
import { type StreamInfo, stepDown } from "../transport/jetstream/streams.js";
import { DataLoss } from "./data-loss.js";

/** With one good replica of three, this many tries miss it once in 130 times, and a held partition tries again. */
const maxTries = 12;

/** Repeats a read that proves its own wholeness, until one does. Throws `DataLoss` only if some try found one. */
export async function readAnyReplica<T>(bus: Bus, stream: string, read: () => Promise<T>): Promise<T> {
  let loss: DataLoss | undefined;
  const mayRepeat = async (error: unknown, failures: number): Promise<false | "atOnce"> => {
    if (error instanceof DataLoss) loss = error;
    else if (!(error instanceof SkaldError && error.retryable)) return false;
    if ((await streamInfo(bus, stream)).config.num_replicas === 1) return false;
    if (failures === maxTries) throw loss ?? error;
    return "atOnce";
  };
  const result = await retry(read, { mayRepeat });
  if (loss) bus.logger.warn({ stream, error: loss.message }, "a damaged replica was read around");
  return result;
}

/** One message that should exist, from the leader or else from whichever replica has it. */
export async function fetchFromAnyReplica(bus: Bus, stream: string, seq: number): Promise<Stored | undefined> {
  const found = await fetchFromLeader(bus, stream, { seq });
  if (found) return found;
  const { config, state } = await streamInfo(bus, stream);
  if (config.num_replicas === 1 || state.last_seq < seq) return undefined;
  const read = async (): Promise<Stored> => {
    for await (const [message] of readStream(bus, stream, { from: seq, to: seq })) if (message) return message;
    throw new DataLoss(`${stream} has lost message ${seq}`);
  };
  return readAnyReplica(bus, stream, read).catch((error) => {
    if (error instanceof DataLoss) return undefined;
    throw error;
  });
}

const maxStepDowns = 4;

/** The stream under a leader that can be written through: if there is one, it has reached `lastSeq`. */
export async function preferWholeLeader(bus: Bus, stream: string, lastSeq: number): Promise<StreamInfo> {
  const info = await leaderWithEnd(bus, stream, lastSeq);
  const [successor] = await findOutrunFollowers(bus, info);
  if (!successor) return info;
  const server = info.cluster?.leader;
  bus.logger.warn(
    { stream, server },
    "a stream's leader has writes that the cluster dropped, and is asked to step down",
  );
  await stepDown(bus, stream, successor);
  await sleep(bus.timings.stepDownMs);
  const next = await streamInfo(bus, stream);
  if (next.cluster?.leader && next.cluster.leader !== server) return next;
  throw new SkaldError("unavailable", `server ${server} has yet to hand ${stream} over`);
}

/** A leader that lacks the stream's end would give its sequences out again, so it is asked to let another lead. */
async function leaderWithEnd(bus: Bus, stream: string, lastSeq: number): Promise<StreamInfo> {
  let info = await streamInfo(bus, stream);
  for (let stepDowns = 0; ; stepDowns++) {
    const { config, state, cluster } = info;
    if (state.last_seq >= lastSeq || config.num_replicas === 1 || stepDowns === maxStepDowns) return info;
    if (!cluster?.leader) throw noLeader(stream);
    bus.logger.warn({ stream, server: cluster.leader }, "a stream's leader lacks its end, and is asked to step down");
    await stepDown(bus, stream);
    await sleep(bus.timings.stepDownMs);
    info = await afterElection(bus, stream);
  }
}

/** An election can take seconds. A caller who failed for it would begin its step-downs again, and never come to an end. */
function afterElection(bus: Bus, stream: string): Promise<StreamInfo> {
  const attempt = async (): Promise<StreamInfo> => {
    const info = await streamInfo(bus, stream);
    if (info.cluster?.leader) return info;
    throw noLeader(stream);
  };
  const mayRepeat = (error: unknown): boolean => error instanceof SkaldError && error.retryable && bus.connected;
  return retry(attempt, { mayRepeat, forMs: bus.timings.logBehindMs });
}

function noLeader(stream: string): SkaldError {
  return new SkaldError("unavailable", `${stream} has no leader`);
}
