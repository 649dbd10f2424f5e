import { SkaldError } from "../../core/errors.js";
import type { Migrate } from "../../core/inputs.js";
import { sharedSchemas } from "../../core/migration-data.js";
import { readCatalog } from "../../persistence/catalog.js";
import type { MigrateAction } from "../../transport/requests.js";
import type { EngineContext } from "../context.js";

/** What a saga with this label is told of an operator's request to migrate it. It has no label if it is not live. */
export async function migrationOf(
  { bus, definitions }: EngineContext,
  saga: string,
  label: string | undefined,
  { from: version, to, ...request }: MigrateAction,
): Promise<Migrate> {
  const target = definitions.forMigration(saga, to);
  const head = { ...request, to: { version: to, fingerprint: target.fingerprint }, shared: [] };
  // The saga itself says that it has ended, has moved already, or has another version.
  if (!label?.startsWith(`${saga}.${version}.`)) return { ...head, from: { version, fingerprint: "", outline: [] } };
  const loaded = definitions.all.find((definition) => definition.label === label);
  const source = loaded ?? (await readCatalog(bus, label));
  if (!source) throw new SkaldError("conflict", `the catalog has lost the steps of ${label}: load that version again`);
  const { fingerprint, outline } = source;
  return { ...head, from: { version, fingerprint, outline }, shared: loaded ? sharedSchemas(loaded, target) : [] };
}
