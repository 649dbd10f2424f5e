// The outline of every definition that an engine has loaded, so that a saga can be drawn with no engine running.
import type { Outline, SagaDefinition } from "../core/definition.js";
import type { Bus } from "../transport/bus.js";
import { decode, encode } from "../transport/codec.js";
import { fetchMessage, requireFormat, store } from "../transport/jetstream/api.js";
import { streamName } from "./namespace.js";

const catalogFormat = 1;

export interface CatalogEntry {
  readonly saga: string;
  readonly version: number;
  readonly fingerprint: string;
  readonly outline: readonly Outline[];
}

export async function addToCatalog(
  bus: Bus,
  { name, version, fingerprint, outline, label }: SagaDefinition,
): Promise<void> {
  if (await readCatalog(bus, label)) return;
  const entry = { format: catalogFormat, saga: name, version, fingerprint, outline };
  await store(bus, bus.subjects.catalog(label), encode(entry, "json"));
}

export async function readCatalog(bus: Bus, label: string): Promise<CatalogEntry | undefined> {
  const stored = await fetchMessage(bus, streamName(bus, "catalog"), { last_by_subj: bus.subjects.catalog(label) });
  if (!stored) return undefined;
  const { format, ...entry } = decode(stored.data);
  requireFormat(format, catalogFormat, `the catalog's entry for ${label}`);
  return entry as unknown as CatalogEntry;
}
