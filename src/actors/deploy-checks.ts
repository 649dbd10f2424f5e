// Mistakes in a deploy, which are refused before the engine takes any partition.

import { setTimeout as sleep } from "node:timers/promises";
import { SkaldError } from "../core/errors.js";
import { haveOtherSteps, splitLabel } from "../core/labels.js";
import { standInVersion } from "../core/lost.js";
import { readDeployedKey, readLabels, readLastDeploy } from "../persistence/catalog.js";
import { salvageLog } from "../persistence/log/reader.js";
import type { Namespace } from "../persistence/namespace.js";
import type { Bus } from "../transport/bus.js";
import { decode, encode } from "../transport/codec.js";

const sagaOf = (label: string): string => splitLabel(label).saga;

/** Why an engine with the definitions `own` must not take over from one with the `others`. Both are labels. */
export function conflictBetween(own: readonly string[], others: readonly string[], whose: string): string | undefined {
  const changed = own.find((label) => !others.includes(label) && others.some((it) => haveOtherSteps(it, label)));
  if (changed) {
    const { saga, version } = splitLabel(changed);
    return (
      `the steps of saga ${saga} have changed under version ${version}, and ${whose} the earlier ones: ` +
      "give the new steps a new version, and keep the earlier definition loaded beside it"
    );
  }
  if (others.length === 0 || others.some((label) => own.some((it) => sagaOf(it) === sagaOf(label)))) return undefined;
  return (
    `this namespace belongs to another application: ${whose} ${[...new Set(others.map(sagaOf))].join(", ")}, ` +
    "and this engine has none of them. Give it a namespace of its own, or load those sagas too"
  );
}

/** The logs are read unless this deploy goes with the last one that was let in. */
export async function requireFitsLiveSagas(bus: Bus, namespace: Namespace, own: readonly string[]): Promise<void> {
  await requireDeployedKey(bus);
  const last = await readLastDeploy(bus);
  if (last?.length && !conflictBetween(own, last, "") && !(await changesEarlierVersion(bus, own, last))) return;
  const live = new Set<string>();
  for (let partition = 0; partition < namespace.partitions; partition++) {
    for (const { label, ended } of (await salvageLog(bus, partition)).entries.values()) if (!ended) live.add(label);
  }
  const labels = [...live].filter((label) => splitLabel(label).version !== standInVersion);
  const conflict = conflictBetween(own, labels, "live sagas have");
  if (conflict) throw new SkaldError("invalid", conflict);
}

/** After a rollback, sagas may be live on a version that the last deploy lacks. */
async function changesEarlierVersion(bus: Bus, own: readonly string[], last: readonly string[]): Promise<boolean> {
  const added = own.filter((label) => !last.includes(label));
  return (
    added.length > 0 && (await readLabels(bus)).some((known) => added.some((label) => haveOtherSteps(known, label)))
  );
}

/** Without it, this engine could not read the logs, and might write in the clear. */
async function requireDeployedKey(bus: Bus): Promise<void> {
  const key = await readDeployedKey(bus);
  if (key === undefined || bus.keys.ids.includes(key)) return;
  throw new SkaldError("invalid", bus.keys.lack(`namespace ${bus.subjects.namespace}`, key));
}

/** An engine that writes an earlier format would stop at the first message of this one, in every partition that it took. */
export async function requireNoOlderEngine(bus: Bus): Promise<void> {
  let older: { engine: unknown; release: string } | undefined;
  const subscription = bus.subscribe(bus.subjects.heartbeat(), ({ data }) => {
    const { engine, state, startedAt, format } = decode(data);
    if (format === undefined && state !== "leaving")
      older = { engine, release: startedAt === undefined ? "0.1" : "0.2" };
  });
  try {
    await bus.flush();
    const hello = { engine: "upgrade", state: "leaving", claimed: [], definitions: [], hello: true };
    bus.publish(bus.subjects.heartbeat(), encode(hello));
    await sleep(2 * bus.timings.heartbeatEveryMs);
  } finally {
    subscription.unsubscribe();
  }
  if (older === undefined) return;
  const { engine, release } = older;
  throw new SkaldError(
    "invalid",
    `engine ${engine} runs Skald ${release}, which cannot share a namespace with this release: stop every ${release} engine, then start this one`,
  );
}
