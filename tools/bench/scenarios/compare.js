import { startLimit } from "../limit.js";
import { startDbos } from "../peers/dbos.js";
import { startRestate } from "../peers/restate.js";
import { interleave } from "../rounds.js";
import { Skald } from "../skald.js";
import { round } from "../support/figures.js";

export const peers = ["restate", "restate-calls", "dbos"];
export const engineNames = ["skald", ...peers, "limit"];

export async function compare({ engines: chosen, cpuProfile, partitions, ...settings }) {
  const flags = partitions ? ["--partitions", String(partitions)] : [];
  const all = {
    skald: { label: "Skald", start: (scope, { wrap }) => Skald.start(scope, { wrap, flags, profilePath: cpuProfile }) },
    restate: { label: "Restate, steps in-process", start: (scope, disk) => startRestate(scope, disk, "inProcess") },
    "restate-calls": {
      label: "Restate, steps as service calls",
      start: (scope, disk) => startRestate(scope, disk, "calls"),
    },
    dbos: { label: "DBOS, steps in-process", start: startDbos },
    limit: { label: "The same messages, no journal", start: startLimit, storesNothing: true },
  };
  const { versions, engines } = await interleave(Object.fromEntries(chosen.map((name) => [name, all[name]])), settings);
  const { skald, ...others } = engines;
  const against = Object.entries(skald ? others : {}).map(([name, other]) => [
    name,
    {
      throughput: round(skald.perSecond / other.perSecond),
      oneClientP50: round(skald.oneClientP50Ms / other.oneClientP50Ms),
    },
  ]);
  return { versions, engines, skaldDividedBy: Object.fromEntries(against) };
}
