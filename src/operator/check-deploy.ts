// Whether an engine with some definitions may take the place of those that run now.

import { Definitions } from "../actors/definitions.js";
import { conflictBetween } from "../actors/deploy-checks.js";
import { defaultLimits } from "../core/decision.js";
import type { SagaDefinition } from "../core/definition.js";
import { SkaldError } from "../core/errors.js";
import { splitLabel } from "../core/labels.js";
import { standInVersion } from "../core/lost.js";
import { readLabels, readLastDeploy } from "../persistence/catalog.js";
import type { Bus } from "../transport/bus.js";
import { findLayout, selectLive } from "./live.js";
import { liveStatuses } from "./statuses.js";
import { reread } from "./stored.js";
import { counted } from "./words.js";

export interface DeployProblem {
  /** `foreign`: the namespace has none of these sagas, and others in their place. */
  readonly kind: "changed" | "dropped" | "foreign";
  readonly saga?: string;
  readonly version?: number;
  /** How many live sagas have that version as it was. */
  readonly live?: number;
  readonly message: string;
}

export interface DeployCheck {
  readonly namespace: string;
  readonly problems: readonly DeployProblem[];
  /** The labels of the definitions that are new, and of those that go without harm. */
  readonly added: readonly string[];
  readonly retired: readonly string[];
}

const partsOf = (label: string): { saga: string; version: number } => {
  const { saga, version } = splitLabel(label);
  return { saga, version };
};

/** Throws unless it has seen the catalog and every partition whole. */
export async function checkDeploy(bus: Bus, sagas: readonly SagaDefinition[]): Promise<DeployCheck> {
  const own = new Definitions(sagas, defaultLimits).labels;
  if (own.length === 0) throw new SkaldError("invalid", "the module exports no saga, so there is nothing to compare");
  const layout = await findLayout(bus);
  const last = (await reread(() => readLastDeploy(bus))) ?? (await reread(() => readLabels(bus)));
  const running = layout.engines.map(({ definitions }) => definitions);
  const deployed = [...new Set([...last, ...running.flat()])];
  const { tallies, losses } = await selectLive(bus, layout, { statuses: liveStatuses, limit: 0 });
  if (losses.length > 0) throw new SkaldError("unavailable", `the live sagas cannot be counted, since ${losses[0]}`);
  const live = new Map<string, number>();
  for (const { label, count } of tallies) {
    if (partsOf(label).version !== standInVersion) live.set(label, (live.get(label) ?? 0) + count);
  }
  const present = [...new Set([...deployed, ...live.keys()])];
  const gone = present.filter((label) => !own.includes(label));
  const isForeign = !present.some((label) => own.some((it) => partsOf(it).saga === partsOf(label).saga));
  const foreign = isForeign && conflictBetween(own, present, "it has");
  const found = gone.map((label) => problemWith(label, live.get(label) ?? 0, own, [deployed, ...running]));
  return {
    namespace: bus.subjects.namespace,
    problems: foreign ? [{ kind: "foreign", message: foreign }] : found.filter((problem) => !!problem),
    added: own.filter((label) => !present.includes(label)),
    retired: foreign ? [] : gone.filter((_, index) => !found[index]),
  };
}

type Labels = readonly string[];

/** What is wrong with leaving out the definition of this label. `deploys` has all that is deployed, and each engine's. */
function problemWith(label: string, live: number, own: Labels, deploys: Labels[]): DeployProblem | undefined {
  const { saga, version } = partsOf(label);
  const ofSaga = (labels: Labels): string[] => labels.filter((it) => partsOf(it).saga === saga);
  const kept = ofSaga(own);
  const whose = live > 0 ? `${counted(live, "live saga")} ${live === 1 ? "has" : "have"}` : "the last deploy has";
  const changed = kept.length > 0 && conflictBetween(kept, [label], whose);
  if (changed) return { kind: "changed", saga, version, live, message: changed };
  const dropped = `version ${version} of saga ${saga} is dropped, and`;
  if (live > 0) {
    const message = `${dropped} ${whose} it: keep it until they have ended, or move them with skald migrate`;
    return { kind: "dropped", saga, version, live, message };
  }
  // One could start between this check and the deploy, for as long as a single engine has no later version.
  const isNewestIn = (labels: Labels): boolean =>
    labels.includes(label) && !ofSaga(labels).some((it) => partsOf(it).version > version);
  if (kept.length === 0 || !deploys.some(isNewestIn)) return undefined;
  const message = `${dropped} new sagas still start on it: deploy a later version beside it first, and then drop it`;
  return { kind: "dropped", saga, version, live, message };
}
