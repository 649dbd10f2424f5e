import { crc32 } from "node:zlib";
import type { StreamInfo } from "nats";
import { SkaldError } from "../core/errors.js";
import type { Bus } from "../transport/bus.js";
import { api, fetchMessage, requireFormat, StorageFault, store } from "../transport/jetstream/api.js";
import { checkServer, ensureStream, findStream, type StreamPlan } from "../transport/jetstream/streams.js";

const namespaceFormat = 1;
const defaultPartitions = 8;
const defaultRetentionMs = 7 * 24 * 3_600_000;

export interface NamespaceOptions {
  readonly partitions?: number;
  readonly replicas?: number;
  readonly retentionMs?: number;
}

export interface Namespace {
  readonly partitions: number;
  readonly retentionMs: number;
}

export function streamName(bus: Bus, role: "catalog" | "archive" | "index" | "deadletters" | `log_${number}`): string {
  return `${bus.subjects.namespace}_${role}`;
}

/** Part of the stored format: it decides which log holds a saga. */
export function partitionOf(sagaKey: string, partitions: number): number {
  return crc32(sagaKey) % partitions;
}

/** Reads a namespace's settings and changes nothing. Throws `notFound` if no engine has ever run in it. */
export async function readNamespace(bus: Bus): Promise<Namespace> {
  const [catalog, archive] = await Promise.all([
    findStream(bus, streamName(bus, "catalog")),
    findStream(bus, streamName(bus, "archive")),
  ]);
  if (!catalog || !archive) {
    throw new SkaldError("notFound", `no engine has ever run in namespace ${bus.subjects.namespace} on this server`);
  }
  return { partitions: partitionsOf(catalog), retentionMs: archive.config.max_age / 1e6 };
}

/** Makes the streams that are missing and checks the others. Any number of engines may do so at once. */
export async function provision(bus: Bus, options: NamespaceOptions): Promise<Namespace> {
  checkServer(bus);
  const { subjects } = bus;
  const catalog = await ensureStream(bus, {
    name: streamName(bus, "catalog"),
    subjects: [subjects.catalog(">")],
    num_replicas: options.replicas,
    max_msgs_per_subject: 1,
    metadata: {
      "skald.format": String(namespaceFormat),
      "skald.partitions": String(options.partitions ?? defaultPartitions),
    },
  });
  const partitions = partitionsOf(catalog);
  const { num_replicas } = catalog.config;
  if (partitions !== (options.partitions ?? partitions)) {
    throw new StorageFault(
      `namespace ${subjects.namespace} was made with ${partitions} partitions, and that cannot change`,
    );
  }
  if (num_replicas < (options.replicas ?? 0)) {
    throw new StorageFault(
      `namespace ${subjects.namespace} has ${num_replicas} replicas: raise them on each of its streams first`,
    );
  }
  const made = subjects.catalog("made");
  const mustExist = (await fetchMessage(bus, catalog.config.name, { last_by_subj: made })) !== undefined;
  const ensure = (config: StreamPlan): Promise<StreamInfo> => ensureStream(bus, { num_replicas, ...config }, mustExist);
  const max_age = (options.retentionMs ?? defaultRetentionMs) * 1e6;
  const [archive, index] = await Promise.all([
    ensure({ name: streamName(bus, "archive"), subjects: [subjects.archive("*")], max_age, deny_delete: true }),
    ensure({ name: streamName(bus, "index"), subjects: [subjects.index("*")], max_age, deny_delete: true }),
    ensure({ name: streamName(bus, "deadletters"), subjects: [subjects.deadLetter("*")] }),
    ...Array.from({ length: partitions }, (_, partition) =>
      ensure({ name: streamName(bus, `log_${partition}`), subjects: [subjects.log(partition)], deny_delete: true }),
    ),
  ]);
  if (!mustExist) await store(bus, made, new Uint8Array());
  // An engine started without the option must not shorten what another was told to keep.
  const retention = options.retentionMs === undefined ? archive.config.max_age : max_age;
  for (const { config } of [index, archive]) {
    if (config.max_age !== retention)
      await api(bus, `STREAM.UPDATE.${config.name}`, { ...config, max_age: retention, duplicate_window: 0 });
  }
  return { partitions, retentionMs: retention / 1e6 || Infinity };
}

function partitionsOf({ config }: StreamInfo): number {
  requireFormat(Number(config.metadata?.["skald.format"]), namespaceFormat, `stream ${config.name}`);
  return Number(config.metadata?.["skald.partitions"]);
}
