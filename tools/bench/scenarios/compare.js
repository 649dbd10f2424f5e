import { createDatabases } from "../databases.js";
import { startLimit } from "../limit.js";
import { startDbos } from "../peers/dbos.js";
import { startRestate } from "../peers/restate.js";
import { interleave } from "../rounds.js";
import { Skald } from "../skald.js";
import { round } from "../support/figures.js";

export const peers = ["restate", "restate-calls", "dbos"];
export const engineNames = ["skald", "skald-shared", ...peers, "limit"];
export const usualEngines = ["skald", "skald-shared", "restate", "dbos"];

const workLabels = { counting: "Counting", sqlite: "SQLite", postgres: "PostgreSQL" };
export const workNames = Object.keys(workLabels);

/** Each engine on each kind of work, under a name such as `sqlite/restate`. */
export async function compare({ engines: chosen, work: works, cpuProfile, profileOf, partitions, ...settings }) {
  const flags = partitions ? ["--partitions", String(partitions)] : [];
  const skald =
    (shared) =>
    (scope, { wrap }, databases) =>
      Skald.start(scope, { wrap, flags, databases, shared, profilePath: cpuProfile, profileOf });
  const all = {
    skald: { label: "Skald", start: skald(false) },
    "skald-shared": { label: "Skald, shared transactions", start: skald(true), only: "postgres" },
    restate: { label: "Restate", start: (...given) => startRestate(...given, "inProcess") },
    "restate-calls": { label: "Restate, steps as calls", start: (...given) => startRestate(...given, "calls") },
    dbos: { label: "DBOS", start: startDbos },
    limit: { label: "the same messages, no journal", start: startLimit, storesNothing: true, only: "counting" },
  };
  const contenders = works.flatMap((work) =>
    chosen.filter((name) => (all[name].only ?? work) === work).map((name) => [`${work}/${name}`, on(work, all[name])]),
  );
  if (contenders.length === 0) throw new Error(`none of ${chosen} runs on ${works}`);
  const { versions, engines } = await interleave(Object.fromEntries(contenders), settings);
  for (const [name, own] of Object.entries(engines).filter(([name]) => name.includes("/skald"))) {
    const others = chosen.filter((other) => !other.startsWith("skald") && engines[name.replace(/skald.*/, other)]);
    own.dividedBy = Object.fromEntries(
      others.map((other) => [other, ratios(own, engines[name.replace(/skald.*/, other)])]),
    );
  }
  return { versions, engines };
}

/** The engine as a contender that has the work's databases, and is checked against their sums. */
function on(work, { label, start, storesNothing }) {
  return {
    label: `${workLabels[work]}: ${label}`,
    storesNothing,
    async start(scope, disk) {
      const databases = await createDatabases(scope, work, disk);
      const system = await start(scope, disk, databases);
      const { check, postgres } = databases;
      return {
        versions: { ...system.versions, ...(postgres && { postgres: postgres.version }) },
        profile: system.profile,
        measure: (plan, first) => system.measure(plan, first),
        check: check ?? ((sagas) => system.check(sagas)),
        pids: () => ({ ...system.pids?.(), ...(postgres && { postgres: postgres.pids() }) }),
      };
    },
  };
}

function ratios(own, other) {
  return {
    throughput: round(own.perSecond / other.perSecond),
    oneClientP50: round(own.oneClientP50Ms / other.oneClientP50Ms),
  };
}
