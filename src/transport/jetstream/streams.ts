// Makes streams, and refuses a server or a stream whose settings could lose a saga.
import {
  type ConsumerInfo,
  DiscardPolicy,
  type JetStreamAccountStats,
  StorageType,
  type StreamConfig,
  type StreamInfo,
} from "nats";
import { SkaldError } from "../../core/errors.js";
import type { Bus } from "../bus.js";
import { readAccount, requiredSize } from "./account.js";
import { api, Code, hasCode, JetStreamError, manage, StorageFault, streamInfo } from "./api.js";
import { faultOfConnectedServer, faultOfServers } from "./servers.js";

export type { ConsumerInfo, StreamInfo };

/** Refuses an old server, or an account without JetStream, before anything is written to it. */
export async function checkBroker(bus: Bus): Promise<JetStreamAccountStats> {
  const fault = faultOfConnectedServer(bus);
  if (fault) throw new StorageFault(fault);
  return readAccount(bus);
}

export async function findStream(bus: Bus, name: string): Promise<StreamInfo | undefined> {
  try {
    return await streamInfo(bus, name);
  } catch (error) {
    if (hasCode(error, Code.noStream)) return undefined;
    throw error;
  }
}

export interface StreamPlan extends Partial<StreamConfig> {
  readonly name: string;
  /** The part of the account's storage that it reserves, if it has no `max_bytes` and the account requires one. */
  readonly share?: number;
}

const defaultShare = 1 / 64;
const tooManyStreams = 10027;
/** Codes with which a server refuses a stream's settings, however often it is asked. */
const finalCodes = [10003, 10025, 10052, 10065, Code.notClustered, 10113, 10120, 10133, tooManyStreams];

/** Makes a stream that drops nothing but what the plan allows, or checks that the existing one is such a stream. */
export async function ensureStream(bus: Bus, plan: StreamPlan): Promise<StreamInfo> {
  const account = await checkBroker(bus);
  const info = (await findStream(bus, plan.name)) ?? (await createStream(bus, plan, account));
  const danger = dangerIn(info.config, plan);
  if (danger) throw new StorageFault(`stream ${plan.name} is unsafe for sagas: it ${danger}`);
  const fault = await faultOfServers(bus, info);
  if (fault) throw new StorageFault(fault);
  return info;
}

async function createStream(bus: Bus, plan: StreamPlan, account: JetStreamAccountStats): Promise<StreamInfo> {
  const { share = defaultShare, ...settings } = plan;
  const num_replicas = plan.num_replicas ?? 3;
  const max_bytes = (plan.max_bytes ?? 0) > 0 ? plan.max_bytes : requiredSize(account, num_replicas, share);
  const safe = { storage: StorageType.File, discard: DiscardPolicy.New, allow_direct: false };
  try {
    return await manage(bus, ({ streams }) => streams.add({ ...safe, ...settings, num_replicas, max_bytes }));
  } catch (error) {
    // Only JetStream itself knows whether it is a cluster, and this is how it says that it is not.
    if (plan.num_replicas === undefined && hasCode(error, Code.notClustered)) {
      return createStream(bus, { ...plan, num_replicas: 1 }, account);
    }
    if (error instanceof SkaldError && error.code === "invalid") {
      const advice = "the streams of events are made by skald provision-events, run as a user who may";
      throw new SkaldError("invalid", `stream ${plan.name} is missing, and ${error.message}: ${advice}`);
    }
    if (!(error instanceof JetStreamError)) throw error;
    const doesNotFit = error.storageFull && max_bytes !== plan.max_bytes && max_bytes !== -1;
    if (!doesNotFit && !finalCodes.includes(error.apiCode)) throw error;
    const needs =
      "Skald needs one for each partition, five more for the engines, one for queues and limits, and five for events";
    const detail = doesNotFit ? `the account requires a size, and ${max_bytes} bytes do not fit` : undefined;
    const reasons = [error.message, error.apiCode === tooManyStreams ? needs : detail];
    throw new StorageFault(`stream ${plan.name} cannot be made: ${reasons.filter(Boolean).join("; ")}`);
  }
}

/** Changes the settings that are given, and keeps the others. */
export function updateStream(bus: Bus, config: Partial<StreamConfig> & { name: string }): Promise<StreamInfo> {
  return manage(bus, ({ streams }) => streams.update(config.name, config));
}

/** Tells one leader's term of office from every other. */
export function leadershipOf(info: StreamInfo): string {
  return `${info.created} ${info.cluster?.leader} ${electedAt(info)}`;
}

/** By the broker's clock. */
export function electedAt({ cluster }: StreamInfo): number {
  return Date.parse((cluster as { leader_since?: string } | undefined)?.leader_since ?? "");
}

/** Has another replica lead the stream: that of the server `preferred`, or else any. */
export async function stepDown(bus: Bus, stream: string, preferred?: string): Promise<void> {
  await api(bus, `STREAM.LEADER.STEPDOWN.${stream}`, preferred ? { placement: { preferred } } : undefined);
}

/** Drops the messages before `seq`. A server may have been replaced by an older one since the stream was checked. */
export async function trimStream(bus: Bus, stream: string, seq: number): Promise<void> {
  // To the server, a purge before sequence 0 or 1 is a purge of everything.
  if (seq <= 1) return;
  const fault = await faultOfServers(bus, await streamInfo(bus, stream));
  if (fault) throw new SkaldError("unavailable", `stream ${stream} is not trimmed, since ${fault}`);
  await manage(bus, ({ streams }) => streams.purge(stream, { seq }));
}

function dangerIn(config: StreamConfig & { persist_mode?: string }, plan: StreamPlan): string | undefined {
  if (config.storage !== "file") return "is kept in memory";
  if (config.persist_mode === "async") return "acknowledges before it writes (persist_mode async)";
  if (config.retention !== (plan.retention ?? "limits")) return `has ${config.retention} retention`;
  if (config.discard === "old" && (config.max_msgs > 0 || config.max_bytes > 0))
    return "discards old messages at its limit";
  if (config.max_age > 0 && !plan.max_age) return "discards messages by age";
  if (config.max_msgs_per_subject > 0 && !plan.max_msgs_per_subject) return "limits the messages per subject";
  if (config.max_msg_size > 0) return "limits the size of a message";
  if (config.no_ack || config.sealed) return "acknowledges no writes";
  if (String(config.subjects) !== String(plan.subjects))
    return `listens on ${config.subjects}, not on ${plan.subjects}`;
  return undefined;
}
