// Makes streams, and refuses a server or a stream whose settings could lose a saga.
import { setTimeout as sleep } from "node:timers/promises";
import type { ConsumerInfo, StreamConfig, StreamInfo } from "nats";
import { SkaldError } from "../../core/errors.js";
import type { Bus } from "../bus.js";
import { faultOfVersion } from "../server-version.js";
import { api, Code, hasCode, JetStreamError, StorageFault, streamInfo } from "./api.js";

export type { ConsumerInfo, StreamInfo };

export function checkServer(bus: Bus): void {
  const { info } = bus.nats;
  if (!info) throw new SkaldError("unavailable", "the connection to NATS is down");
  const fault = faultOfVersion(info.version);
  if (fault) throw new StorageFault(`nats-server ${info.version} is too old: ${fault}`);
  if (!info.jetstream)
    throw new StorageFault("this nats-server runs without JetStream, where Skald keeps its journals");
}

export async function findStream(bus: Bus, name: string): Promise<StreamInfo | undefined> {
  try {
    return await streamInfo(bus, name);
  } catch (error) {
    if (hasCode(error, Code.noStream)) return undefined;
    throw error;
  }
}

export type StreamPlan = Partial<StreamConfig> & { name: string };

/** Codes with which a server refuses a stream's settings, however often it is asked. */
const finalCodes = [10003, 10025, 10039, 10052, 10065, 10074, 10113, 10120, 10133];

/** Makes a stream that drops nothing but what the plan allows, or checks that the existing one is such a stream. */
export async function ensureStream(bus: Bus, plan: StreamPlan, mustExist = false): Promise<StreamInfo> {
  let info = await findStream(bus, plan.name);
  // A server that is catching up with its cluster can deny a stream for a moment.
  for (let tries = 0; !info && mustExist; tries++) {
    if (tries === 10)
      throw new StorageFault(`stream ${plan.name} is gone, and sagas with it: restore it from a backup`);
    await sleep(500);
    info = await findStream(bus, plan.name);
  }
  try {
    const num_replicas = plan.num_replicas ?? (bus.nats.info?.cluster ? 3 : 1);
    const config = { storage: "file", retention: "limits", discard: "new", allow_direct: false, ...plan, num_replicas };
    info ??= await api<StreamInfo>(bus, `STREAM.CREATE.${plan.name}`, config);
  } catch (error) {
    if (!(error instanceof JetStreamError && finalCodes.includes(error.apiCode))) throw error;
    throw new StorageFault(`stream ${plan.name} cannot be made: ${error.message}`);
  }
  const danger = dangerIn(info.config, plan);
  if (danger) throw new StorageFault(`stream ${plan.name} is unsafe for sagas: it ${danger}`);
  return info;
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
