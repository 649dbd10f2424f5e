import { relative } from "node:path";
import { SkaldError } from "../../core/errors.js";
import { haveOtherSteps, splitLabel } from "../../core/labels.js";
import { readLastDeploy } from "../../persistence/catalog.js";
import { salvageLog } from "../../persistence/log/reader.js";
import { readNamespace } from "../../persistence/namespace.js";
import type { Bus } from "../../transport/bus.js";
import { shellWord } from "../render/output.js";
import { dataDirOf } from "../service/options.js";
import type { DevFlags } from "./flags.js";

/** The engine would refuse such steps too, but only once the earlier code has stopped, and with advice for production. */
export async function requireSameSteps(
  bus: Bus,
  labels: readonly string[],
  module: string,
  flags: DevFlags,
): Promise<void> {
  const isChanged = (other: string): boolean =>
    !labels.includes(other) && labels.some((label) => haveOtherSteps(label, other));
  if (!(await readLastDeploy(bus))?.some(isChanged)) return;
  const { partitions } = await readNamespace(bus);
  const logs = await Promise.all(Array.from({ length: partitions }, (_, partition) => salvageLog(bus, partition)));
  const live = logs
    .flatMap(({ entries }) => [...entries.values()])
    .filter(({ label, ended }) => !ended && isChanged(label));
  const [first] = live;
  if (!first) return;
  const { saga, version } = splitLabel(first.label);
  const cancel = `npx skald cancel ${saga} ${shellWord(first.key.slice(saga.length + 1))}`;
  const which = live.length === 1 ? `${first.key} has` : `${first.key} and ${live.length - 1} more have`;
  throw new SkaldError(
    "invalid",
    `the steps of ${saga} have changed under version ${version}, and ${which} not ended: while the earlier steps are served, ` +
      `run ${cancel} and save ${module} again; or add the new steps as version ${Number(version) + 1}; ` +
      `or stop and delete ${relative(".", dataDirOf(module, flags))} and the participants' data`,
  );
}
