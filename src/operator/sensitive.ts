// The marks on sensitive fields are in the catalog, so they hold with no module at hand and no engine running.
import { standInVersion } from "../core/lost.js";
import { everyField } from "../core/redaction.js";
import { readCatalog, readLabels } from "../persistence/catalog.js";
import type { Bus } from "../transport/bus.js";
import { Code, hasCode } from "../transport/jetstream/api.js";
import { readDefinitions, reread } from "./stored.js";

export interface RevealOptions {
  /** Whether the operator has asked to see sensitive fields. */
  readonly reveal?: boolean;
}

/** Those of all of a saga's versions. If the catalog has lost the saga, or one of these `versions`, nothing says that any field may be shown. */
export async function readSensitiveFields(bus: Bus, saga: string, versions: readonly number[] = []): Promise<string[]> {
  const labels = await reread(() => readLabels(bus)).catch((error) => {
    if (!hasCode(error, Code.noStream)) throw error;
    return [];
  });
  const own = labels.filter((label) => label.startsWith(`${saga}.`));
  const entries = await Promise.all(own.map((label) => reread(() => readCatalog(bus, label))));
  const isLost = (version: number): boolean =>
    version !== standInVersion && !entries.some((entry) => entry?.version === version);
  if (entries.length === 0 || versions.some(isLost)) return [everyField];
  return [...new Set(entries.flatMap((entry) => (entry ? (entry.sensitive ?? []) : everyField)))];
}

/** By saga. Empty where no engine has ever run. */
export async function readAllMarks(bus: Bus): Promise<Map<string, string[]>> {
  const definitions = await readDefinitions(bus).catch((error) => {
    if (!hasCode(error, Code.noStream)) throw error;
    return undefined;
  });
  const marks = new Map<string, string[]>();
  for (const { saga, sensitive = [] } of definitions?.values() ?? [])
    marks.set(saga, [...(marks.get(saga) ?? []), ...sensitive]);
  return marks;
}
