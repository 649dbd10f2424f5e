import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { Skald } from "../skald.js";
import { stranded } from "../skald-app.js";
import { levelling, mapValues, round } from "../support/figures.js";
import { scoped } from "../support/scope.js";

/** Enough to keep the schedule through a restart of several seconds. */
const maxOutstanding = 10_000;

/** Steady load with short retention, one stuck saga and an engine that is killed again and again. */
export function soak({ minutes, rate, retention, restartEvery, sampleEvery }) {
  return scoped(async (scope) => {
    const skald = await Skald.start(scope, { flags: ["--retention", `${retention}ms`] });
    const stuck = await strand(skald);
    const durationMs = minutes * 60_000;
    const stop = new AbortController();
    const [{ timeline, curve, ...load }, { samples, restarts }] = await Promise.all([
      skald.measure({ concurrency: maxOutstanding, rate, durationMs }, 0, { signal: stop.signal }),
      watch(skald, { durationMs, restartEvery, sampleEvery }, stop.signal),
    ]).finally(() => stop.abort());

    await skald.check(load.sent);
    const stuckSagaSurvived = isDeepStrictEqual(await stuckState(skald), stuck);
    const series = {
      engineMiB: samples.map((sample) => sample.engineMiB),
      logMiB: samples.map((sample) => sample.logMiB),
      archiveMiB: samples.map((sample) => sample.archiveMiB),
      restartSeconds: restarts.map((restart) => restart.seconds),
    };
    const trends = mapValues(series, levelling);
    for (const [name, trend] of Object.entries(trends)) console.error(`${name} ${describe(trend)}`);
    console.error(`the stuck saga ${stuckSagaSurvived ? "survived" : "CHANGED"}`);
    const passed = stuckSagaSurvived && Object.values(trends).every(({ levelsOff }) => levelsOff !== false);
    return { versions: skald.versions, passed, stuckSagaSurvived, trends, load, restarts, samples };
  });
}

async function strand(skald) {
  const { status } = await skald.client.run(stranded, { id: "stuck", input: {} });
  if (status !== "stuck") throw new Error(`the saga that should be stuck is ${status}`);
  return stuckState(skald);
}

async function stuckState(skald) {
  const { status, step, startedAt } = await skald.client.get(stranded, "stuck");
  return { status, step, startedAt };
}

async function watch(skald, { durationMs, restartEvery, sampleEvery }, signal) {
  const startedAt = performance.now();
  const now = () => performance.now() - startedAt;
  const samples = [];
  const restarts = [];
  for (let dueMs = sampleEvery; dueMs <= durationMs; dueMs += sampleEvery) {
    await sleep(Math.max(0, dueMs - now()), undefined, { signal });
    const atSeconds = round(now() / 1000, 1);
    const { log, archive } = await skald.storageMiB();
    const engineMiB = skald.engineMemoryMiB().resident;
    samples.push({
      atSeconds,
      engineMiB,
      brokerMiB: skald.brokerMemoryMiB().resident,
      logMiB: log,
      archiveMiB: archive,
    });
    if (dueMs < (restarts.length + 1) * restartEvery) continue;
    const seconds = await skald.restartEngine();
    restarts.push({ atSeconds, seconds });
    console.error(
      `${atSeconds} s: engine ${engineMiB} MiB, log ${log} MiB, archive ${archive} MiB, restart ${seconds} s`,
    );
  }
  return { samples, restarts };
}

function describe({ levelsOff, middlePeak, lastPeak }) {
  if (levelsOff === null) return "has too few samples to tell";
  return `${levelsOff ? "levels off" : "STILL GROWS"}: up to ${middlePeak} in the middle third, ${lastPeak} in the last`;
}
