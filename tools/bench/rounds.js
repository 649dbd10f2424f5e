import { mapValues, median, round } from "./support/figures.js";
import { scoped } from "./support/scope.js";
import { slowDisk } from "./support/slow-disk.js";
import { cpuMs } from "./support/usage.js";

/**
 * Measures contenders in turn, round after round, so that a drift in the machine's speed falls on all alike.
 * Each round starts new processes on empty storage, and no other contender runs meanwhile.
 *
 * A contender is `{ label, start(scope, disk) }`, and `start` gives a system: `measure(plan, first)` runs sagas
 * numbered from `first`, and `check(sagas)` throws unless the participants saw exactly that many. It may
 * return their counts.
 */
export async function interleave(contenders, settings) {
  const rounds = mapValues(contenders, () => []);
  const versions = {};
  for (let number = 1; number <= settings.rounds; number++) {
    // Nobody is always first.
    const order = number % 2 === 1 ? Object.entries(contenders) : Object.entries(contenders).reverse();
    for (const [name, { label, start, storesNothing }] of order) {
      const figures = await scoped(async (scope) => {
        const disk = slowDisk(scope, storesNothing ? 0 : settings.fsyncDelayMs);
        const system = await start(scope, disk);
        Object.assign(versions, system.versions);
        return measureRound(system, settings, { disk });
      });
      rounds[name].push(figures);
      tell(`round ${number}, ${label}`, figures);
    }
  }
  const engines = mapValues(contenders, ({ label }, name) => ({ label, ...summarize(rounds[name]) }));
  return { versions, engines };
}

/** Warm-up, many clients, one client, and the check. `first` is how many sagas the system has run already. */
export async function measureRound(system, settings, { disk, first = 0 } = {}) {
  const { clients, seconds, warmUpSeconds, profileOneClient } = settings;
  const [profileOfMany, profileOfOne] = profileOneClient ? [undefined, system.profile] : [system.profile];
  let sagas = first;
  const phase = async (concurrency, length) => {
    const measurement = await system.measure({ concurrency, durationMs: length * 1000 }, sagas);
    sagas += measurement.sent;
    return measurement;
  };
  const cpu = () => mapValues(system.pids?.() ?? {}, (pids) => pids.reduce((sum, pid) => sum + cpuMs(pid), 0));

  await phase(clients, warmUpSeconds);
  await profileOfMany?.start();
  const cpuBefore = cpu();
  const many = await phase(clients, seconds);
  const cpuUsPerSaga = mapValues(cpu(), (ms, name) => Math.round(((ms - cpuBefore[name]) * 1000) / many.sent));
  await profileOfMany?.stop();

  const syncsBefore = disk?.delayedSyncs?.();
  await profileOfOne?.start();
  const one = await phase(1, seconds / 4);
  await profileOfOne?.stop();
  const syncs = syncsBefore && mapValues(disk.delayedSyncs(), (count, name) => count - syncsBefore[name]);
  const slowed = syncs ? checkDelay(disk.delayMs, syncs, one) : {};
  const handled = await system.check(sagas);
  return {
    perSecond: many.perSecond,
    p50Ms: many.latencyMs.p50,
    p99Ms: many.latencyMs.p99,
    oneClientP50Ms: one.latencyMs.p50,
    sagas: sagas - first,
    handled,
    ...(system.pids && { cpuUsPerSaga }),
    ...slowed,
  };
}

/** A lone client's saga shares no fsync with another, so each must meet the delay at least once in each program. */
export function checkDelay(delayMs, delayedSyncs, { sent, latencyMs }) {
  const counts = Object.values(delayedSyncs);
  if (counts.length === 0 || Math.min(...counts) < sent || latencyMs.p50 < delayMs) {
    const seen = `${sent} sagas met ${JSON.stringify(delayedSyncs)} delayed calls and took ${latencyMs.p50} ms at the median`;
    throw new Error(`the fsync delay of ${delayMs} ms did not take effect: ${seen}`);
  }
  return { oneClientSyncsPerSaga: mapValues(delayedSyncs, (count) => round(count / sent, 1)) };
}

export function summarize(rounds) {
  const medians = ["perSecond", "p50Ms", "p99Ms", "oneClientP50Ms"].map((figure) => [
    figure,
    median(rounds.map((figures) => figures[figure])),
  ]);
  return { ...Object.fromEntries(medians), rounds };
}

export function tell(what, { perSecond, oneClientP50Ms, cpuUsPerSaga = {} }) {
  const cpu = Object.entries(cpuUsPerSaga).map(([name, us]) => `${name} ${us / 1000}`);
  const costs = cpu.length > 0 ? `; ms of CPU a saga: ${cpu.join(", ")}` : "";
  console.error(`${what}: ${Math.round(perSecond)} sagas/s, ${oneClientP50Ms} ms with one client${costs}`);
}
