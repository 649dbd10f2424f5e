// A namespace's streams and settings. Each stream carries the settings, so that none depends on another for them.
import { setTimeout as sleep } from "node:timers/promises";
import { crc32 } from "node:zlib";
import { SkaldError } from "../core/errors.js";
import type { Bus } from "../transport/bus.js";
import { requireFormat, store } from "../transport/jetstream/api.js";
import { findStream, type StreamInfo } from "../transport/jetstream/streams.js";
import { NoAnswer } from "../transport/requester.js";
import { retentionOf } from "./archive/retention.js";
import { DataLoss } from "./data-loss.js";

export const namespaceFormat = 3;

export type StreamRole = "catalog" | "heads" | "archive" | "index" | "deadletters" | "flow" | `log_${number}`;

export interface Settings {
  /** Random, and empty only in format 1. */
  readonly id: string;
  readonly partitions: number;
  /** Whether it was made in format 1, so that participants may have rows of it that name no namespace. */
  readonly upgraded: boolean;
}

export interface Namespace extends Settings {
  readonly replicas: number;
  readonly retentionMs: number;
}

export function streamName(bus: Bus, role: StreamRole): string {
  return `${bus.subjects.namespace}_${role}`;
}

/** Part of the stored format: it decides which log holds a saga. */
export function partitionOf(sagaKey: string, partitions: number): number {
  return crc32(sagaKey) % partitions;
}

/** In format 1, only the catalog has them. */
export function settingsOf({ config }: StreamInfo): Settings | undefined {
  const { "skald.format": format, "skald.id": id = "", ...metadata } = config.metadata ?? {};
  if (format === undefined) return undefined;
  if (format !== "1" && format !== "2") requireFormat(Number(format), namespaceFormat, `stream ${config.name}`);
  return { id, partitions: Number(metadata["skald.partitions"]), upgraded: metadata["skald.upgraded"] === "true" };
}

/** Whether an engine of this release has marked the stream, so that no earlier one starts on it. */
export function hasPresentFormat({ config }: StreamInfo): boolean {
  return config.metadata?.["skald.format"] === String(namespaceFormat);
}

export function settingsMetadata({ id, partitions, upgraded }: Settings): Record<string, string> {
  return {
    "skald.format": String(namespaceFormat),
    "skald.id": id,
    "skald.partitions": String(partitions),
    "skald.upgraded": String(upgraded),
  };
}

/** The catalog, or if that is gone another stream of the namespace. */
export async function findAnyStream(bus: Bus): Promise<StreamInfo | undefined> {
  for (const role of ["catalog", "heads", "archive", "index", "deadletters", "log_0"] as const) {
    const info = await findStream(bus, streamName(bus, role));
    if (!info || !(settingsOf(info) || info.state.last_seq > 0)) continue;
    // Another engine may have made the whole namespace since the catalog was looked for.
    const catalog = role === "catalog" ? undefined : await findStream(bus, streamName(bus, "catalog"));
    return catalog && settingsOf(catalog) ? catalog : info;
  }
  return undefined;
}

/** Reads a namespace's settings and changes nothing. Throws `notFound` if no engine has ever run in it. */
export async function readNamespace(bus: Bus): Promise<Namespace> {
  const [found, archive] = await Promise.all([findAnyStream(bus), findStream(bus, streamName(bus, "archive"))]);
  if (!found) {
    throw new SkaldError("notFound", `no engine has ever run in namespace ${bus.subjects.namespace} on this server`);
  }
  const settings = settingsOf(found);
  if (!settings) throw catalogGone(bus);
  const retentionMs = archive ? retentionOf(archive).retentionMs : Infinity;
  return { ...settings, replicas: found.config.num_replicas, retentionMs };
}

export function catalogGone(bus: Bus): DataLoss {
  const advice = "restore it from a backup, or start an engine with the number of partitions that it was made with";
  return new DataLoss(`stream ${streamName(bus, "catalog")} is gone: ${advice}`);
}

/** Throws `DataLoss` for a stream that stays missing. A server that is catching up can deny one for a moment. */
export async function requireStream(bus: Bus, role: StreamRole): Promise<StreamInfo> {
  const name = streamName(bus, role);
  for (const giveUpAt = performance.now() + bus.timings.streamGoneAfterMs; ; await sleep(100)) {
    const info = await findStream(bus, name);
    if (info) return info;
    if (performance.now() > giveUpAt) throw new DataLoss(`${name} is gone`);
  }
}

/** A write to a stream that was deleted fails as it does during an election, and would be repeated for ever. */
export async function storeUnlessGone(
  bus: Bus,
  role: StreamRole,
  subject: string,
  data: Uint8Array,
  after?: number,
): Promise<number> {
  try {
    return await store(bus, subject, data, after);
  } catch (error) {
    if (error instanceof NoAnswer && error.why === "noResponders") await requireStream(bus, role);
    throw error;
  }
}
