// The outline of every definition that an engine has loaded, so that a saga can be drawn with no engine running.
import type { Outline, SagaDefinition } from "../core/definition.js";
import type { Bus } from "../transport/bus.js";
import { encode } from "../transport/codec.js";
import { manage, store } from "../transport/jetstream/api.js";
import { streamName } from "./namespace.js";
import { readLatest } from "./stored-message.js";

const catalogFormat = 1;

export interface CatalogEntry {
  readonly saga: string;
  readonly version: number;
  readonly fingerprint: string;
  readonly outline: readonly Outline[];
}

async function addToCatalog(bus: Bus, { name, version, fingerprint, outline, label }: SagaDefinition): Promise<void> {
  if (await readCatalog(bus, label)) return;
  const entry = { format: catalogFormat, saga: name, version, fingerprint, outline };
  await store(bus, bus.subjects.catalog(label), encode(entry, "json"));
}

export async function readCatalog(bus: Bus, label: string): Promise<CatalogEntry | undefined> {
  return (await readEntry(bus, label)) as CatalogEntry | undefined;
}

/** The label of every definition that an engine has ever loaded. */
export async function readLabels(bus: Bus): Promise<string[]> {
  const filter = { subjects_filter: bus.subjects.catalog("*.*.*") };
  const { state } = await manage(bus, ({ streams }) => streams.info(streamName(bus, "catalog"), filter));
  return Object.keys(state.subjects ?? {}).map((subject) => subject.slice(bus.subjects.catalog("").length));
}

/** Notes the definitions of an engine that has passed the checks on a deploy. */
export async function recordDeploy(bus: Bus, definitions: readonly SagaDefinition[]): Promise<void> {
  await Promise.all(definitions.map((definition) => addToCatalog(bus, definition)));
  const labels = definitions.map(({ label }) => label);
  await store(bus, bus.subjects.catalog("deploy"), encode({ format: catalogFormat, labels }, "json"));
}

/** The labels that `recordDeploy` last noted, if it ever has. */
export async function readLastDeploy(bus: Bus): Promise<string[] | undefined> {
  return (await readEntry(bus, "deploy"))?.labels as string[] | undefined;
}

function readEntry(bus: Bus, name: string): Promise<Record<string, unknown> | undefined> {
  return readLatest(bus, streamName(bus, "catalog"), bus.subjects.catalog(name), catalogFormat);
}
