// Makes a namespace's streams, and brings those that exist up to this release.

import { createHash, randomBytes } from "node:crypto";
import prettyMs from "pretty-ms";
import { SkaldError } from "../core/errors.js";
import type { Bus } from "../transport/bus.js";
import { StorageFault, store } from "../transport/jetstream/api.js";
import { readMessage } from "../transport/jetstream/checked-reads.js";
import {
  checkBroker,
  ensureStream,
  findStream,
  type StreamInfo,
  type StreamPlan,
  updateStream,
} from "../transport/jetstream/streams.js";
import { retentionMetadata, retentionOf, timeOf } from "./archive/retention.js";
import {
  catalogGone,
  findAnyStream,
  hasPresentFormat,
  type Namespace,
  type Settings,
  type StreamRole,
  settingsMetadata,
  settingsOf,
  streamName,
} from "./namespace.js";

const defaultPartitions = 8;
const defaultRetentionMs = 7 * 24 * 3_600_000;

export interface NamespaceOptions {
  readonly partitions?: number;
  readonly replicas?: number;
  readonly retentionMs?: number;
  /** Whether a shorter retention is meant. It deletes ended sagas at once, and frees their ids. */
  readonly shortenRetention?: boolean;
  /** Called before a namespace of an earlier format is changed. A throw leaves it as it is. */
  readonly beforeUpgrade?: () => Promise<void>;
}

type Blueprint = Settings & { readonly replicas: number | undefined; readonly retentionMs: number };

/**
 * Makes the streams that are missing and checks the others. Any number of engines may do so at once. A log or an
 * archive that has gone is not made again here: its partitions are held.
 */
export async function provision(bus: Bus, options: NamespaceOptions): Promise<Namespace> {
  await checkBroker(bus);
  const found = await findAnyStream(bus);
  const wanted = {
    ...(await settingsFor(bus, found, options)),
    retentionMs: options.retentionMs ?? defaultRetentionMs,
  };
  if (found && found.config.num_replicas < (options.replicas ?? 0)) {
    throw new StorageFault(
      `namespace ${bus.subjects.namespace} has ${found.config.num_replicas} replicas: raise them on each of its streams first`,
    );
  }
  const [archive, index] = await Promise.all([findRole(bus, "archive"), findRole(bus, "index")]);
  const retentionMs = retentionFor(bus, archive ?? index, options);
  const made = await wasMade(bus, found);
  if (found && !hasPresentFormat(found)) await options.beforeUpgrade?.();
  let catalog: StreamInfo;
  try {
    const replicas = found?.config.num_replicas ?? options.replicas;
    catalog = await ensureRole(bus, { ...wanted, replicas }, "catalog");
  } catch (error) {
    // Another engine has just made it, with an id of its own.
    if (!found && (await findRole(bus, "catalog"))) return provision(bus, options);
    throw error;
  }
  const namespace = { ...wanted, replicas: catalog.config.num_replicas, retentionMs };
  const logs = Array.from({ length: namespace.partitions }, (_, partition) => `log_${partition}` as const);
  const ensureUnlessLost = async (role: StreamRole): Promise<void> => {
    try {
      if (!made || (await findRole(bus, role))) await ensureRole(bus, namespace, role);
    } catch (error) {
      // One log with no leader must not keep the other partitions from being served. Its owner checks it later.
      if (!(made && role !== "archive" && error instanceof SkaldError && error.retryable)) throw error;
    }
  };
  await Promise.all([
    ...(["heads", "index", "deadletters"] as const).map((role) => ensureRole(bus, namespace, role)),
    ...(["archive", ...logs] as const).map(ensureUnlessLost),
  ]);
  if (!made || catalog.state.last_seq === 0) await store(bus, bus.subjects.catalog("made"), new Uint8Array());
  return namespace;
}

function findRole(bus: Bus, role: StreamRole): Promise<StreamInfo | undefined> {
  return findStream(bus, streamName(bus, role));
}

async function settingsFor(bus: Bus, found: StreamInfo | undefined, options: NamespaceOptions): Promise<Settings> {
  const { partitions: asked } = options;
  if (!found)
    return { id: randomBytes(9).toString("base64url"), partitions: asked ?? defaultPartitions, upgraded: false };
  const settings = settingsOf(found) ?? { id: "", partitions: await countLogs(bus, asked), upgraded: true };
  const { partitions } = settings;
  if (partitions !== (asked ?? partitions)) {
    throw new StorageFault(
      `namespace ${bus.subjects.namespace} was made with ${partitions} partitions, and that cannot change`,
    );
  }
  if (settings.id) return settings;
  // A stream's settings have no compare-and-set, so engines that upgrade it at once must each come to the same id.
  const id = createHash("sha256").update(`${found.config.name} ${found.created}`).digest("base64url").slice(0, 12);
  return { id, partitions, upgraded: true };
}

/** For a namespace of format 1 that has lost its catalog. The last logs may be lost too, so it takes a person's word. */
async function countLogs(bus: Bus, claimed: number | undefined): Promise<number> {
  if (claimed && (await findRole(bus, `log_${claimed - 1}`)) && !(await findRole(bus, `log_${claimed}`)))
    return claimed;
  throw catalogGone(bus);
}

/** Whether all streams were there once, so that a missing one is lost. */
async function wasMade(bus: Bus, found: StreamInfo | undefined): Promise<boolean> {
  if (!found) return false;
  const { name } = found.config;
  if (name === streamName(bus, "catalog")) {
    if (await readMessage(bus, name, { last_by_subj: bus.subjects.catalog("made") })) return true;
    return ((await findRole(bus, "log_0"))?.state.last_seq ?? 0) > 0;
  }
  bus.logger.warn({ stream: streamName(bus, "catalog") }, "a stream is gone, and is made again from the others");
  return true;
}

function retentionFor(bus: Bus, info: StreamInfo | undefined, options: NamespaceOptions): number {
  const { retentionMs, shortenRetention } = options;
  const present = info && retentionOf(info).retentionMs;
  if (retentionMs === undefined || present === undefined) return retentionMs ?? present ?? defaultRetentionMs;
  if (retentionMs >= present || shortenRetention) return retentionMs;
  const kept = present === Infinity ? "ever" : prettyMs(present);
  throw new SkaldError(
    "invalid",
    `namespace ${bus.subjects.namespace} keeps ended sagas for ${kept}. A retention of ${prettyMs(retentionMs)} would ` +
      "delete older ones at once, and their ids could run again. If that is meant, add --shorten-retention (shortenRetention)",
  );
}

/** Apart from `provision`, so that an engine which is then refused has deleted nothing. */
export async function applyRetention(bus: Bus, { retentionMs }: Namespace): Promise<void> {
  const max_age = retentionMs === Infinity ? 0 : retentionMs * 1e6;
  for (const info of [await findRole(bus, "archive"), await findRole(bus, "index")]) {
    if (!info) continue;
    const before = retentionOf(info);
    const { config } = info;
    if (config.max_age === max_age && config.metadata?.["skald.retention"] === String(retentionMs)) continue;
    const keptSince = Math.max(before.keptSince, timeOf(info) - before.retentionMs);
    const metadata = { ...config.metadata, ...retentionMetadata({ retentionMs, keptSince }) };
    await updateStream(bus, { name: config.name, metadata, max_age, duplicate_window: 0 });
  }
}

/** Makes one stream, or checks it and marks it as this namespace's. */
export async function ensureRole(bus: Bus, namespace: Blueprint, role: StreamRole): Promise<StreamInfo> {
  const plan = planOf(bus, namespace, role);
  const info = await ensureStream(bus, plan);
  const { config } = info;
  const id = settingsOf(info)?.id;
  if (id === namespace.id && hasPresentFormat(info)) return info;
  if (id && id !== namespace.id)
    throw new StorageFault(
      `stream ${config.name} belongs to another namespace of this name: restore all streams from one backup`,
    );
  const { deny_purge, deny_delete } = plan;
  const metadata = { ...config.metadata, ...settingsMetadata(namespace) };
  return updateStream(bus, {
    name: config.name,
    ...(deny_purge && { deny_purge }),
    ...(deny_delete && { deny_delete }),
    metadata,
  });
}

function planOf(bus: Bus, namespace: Blueprint, role: StreamRole): StreamPlan {
  const { subjects } = bus;
  const { replicas, retentionMs } = namespace;
  const metadata = settingsMetadata(namespace);
  const plan = { name: streamName(bus, role), num_replicas: replicas, metadata, deny_purge: true, deny_delete: true };
  switch (role) {
    case "catalog":
      return { ...plan, subjects: [subjects.catalog(">")], max_msgs_per_subject: 1 };
    case "heads":
      return { ...plan, subjects: [subjects.head("*", "*")], max_msgs_per_subject: 1 };
    case "archive":
    case "index":
      return {
        ...plan,
        subjects: [subjects[role]("*")],
        share: role === "archive" ? 1 / 4 : 1 / 32,
        // An erasure deletes pages.
        deny_delete: role !== "archive",
        max_age: retentionMs === Infinity ? 0 : retentionMs * 1e6,
        metadata: { ...metadata, ...retentionMetadata({ retentionMs, keptSince: 0 }) },
      };
    case "flow":
      return {
        ...plan,
        subjects: [subjects.permits("*", "*"), subjects.ticket("*", "*")],
        max_msgs_per_subject: 1,
        deny_delete: false,
      };
    case "deadletters":
      return { ...plan, subjects: [subjects.deadLetter("*")], deny_delete: false };
    default:
      return {
        ...plan,
        subjects: [subjects.log(Number(role.slice("log_".length)))],
        deny_purge: false,
        share: 1 / 4 / namespace.partitions,
      };
  }
}
