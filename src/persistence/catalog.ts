// The outline of every definition that an engine has loaded, so that a saga can be drawn with no engine running.

import { type Outline, type SagaDefinition, sensitiveFieldsOf } from "../core/definition.js";
import type { Bus } from "../transport/bus.js";
import { encode } from "../transport/codec.js";
import { store } from "../transport/jetstream/api.js";
import { readSubjects } from "../transport/jetstream/checked-reads.js";
import { streamName } from "./namespace.js";
import { type RecordOptions, readLatest } from "./stored-message.js";

const catalogFormat = 1;

export interface CatalogEntry {
  readonly saga: string;
  readonly version: number;
  readonly fingerprint: string;
  readonly outline: readonly Outline[];
  /** Every field that any deploy of it has marked, so that a rollback shows none again. */
  readonly sensitive?: readonly string[];
}

async function addToCatalog(bus: Bus, definition: SagaDefinition): Promise<void> {
  const { name, version, fingerprint, outline, label } = definition;
  const found = await readCatalog(bus, label, { rewrites: true });
  const known = found?.sensitive ?? [];
  const fields = [...new Set([...known, ...sensitiveFieldsOf(definition)])];
  if (found && fields.length === known.length) return;
  const sensitive = fields.length > 0 ? fields : undefined;
  const entry = { format: catalogFormat, saga: name, version, fingerprint, outline, sensitive };
  await store(bus, bus.subjects.catalog(label), encode(entry, "json"));
}

export async function readCatalog(bus: Bus, label: string, options?: RecordOptions): Promise<CatalogEntry | undefined> {
  return (await readEntry(bus, label, options)) as CatalogEntry | undefined;
}

/** The label of every definition that an engine has ever loaded. */
export async function readLabels(bus: Bus): Promise<string[]> {
  const subjects = await readSubjects(bus, streamName(bus, "catalog"), bus.subjects.catalog("*.*.*"));
  return subjects.map((subject) => subject.slice(bus.subjects.catalog("").length));
}

/** Records the definitions of an engine that has passed the checks on a deploy. */
export async function recordDeploy(bus: Bus, definitions: readonly SagaDefinition[]): Promise<void> {
  await Promise.all(definitions.map((definition) => addToCatalog(bus, definition)));
  const labels = definitions.map(({ label }) => label);
  await store(
    bus,
    bus.subjects.catalog("deploy"),
    encode({ format: catalogFormat, labels, key: bus.keys.current }, "json"),
  );
}

/** The labels that `recordDeploy` last stored, if it ever has. */
export async function readLastDeploy(bus: Bus): Promise<string[] | undefined> {
  return (await readEntry(bus, "deploy"))?.labels as string[] | undefined;
}

/** The id of the key with which the last engine that was let in encrypts, if it does. */
export async function readDeployedKey(bus: Bus): Promise<string | undefined> {
  return (await readEntry(bus, "deploy"))?.key as string | undefined;
}

function readEntry(bus: Bus, name: string, options?: RecordOptions): Promise<Record<string, unknown> | undefined> {
  return readLatest(bus, streamName(bus, "catalog"), bus.subjects.catalog(name), catalogFormat, options);
}
