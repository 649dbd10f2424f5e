import { setTimeout as sleep } from "node:timers/promises";
import { Skald } from "../skald.js";
import { telling } from "../support/progress.js";
import { scoped } from "../support/scope.js";

/** What waiting sagas cost the engine, in memory and in the time that a restart takes. */
export function waiting({ count, clients, rest, sample }) {
  return scoped(async (scope) => {
    const skald = await Skald.start(scope);
    const rested = async () => {
      await sleep(rest);
      return skald.engineMemoryMiB();
    };
    const empty = { restartSeconds: await skald.restartEngine(), engineMiB: skald.engineMemoryMiB() };
    const fill = await skald.fillWaiting(count, clients, telling("waiting"));
    const filled = {
      startsPerSecond: fill.perSecond,
      engineMiB: await rested(),
      brokerMiB: skald.brokerMemoryMiB(),
      logMiB: (await skald.storageMiB()).log,
    };
    console.error(`${count} waiting in ${filled.engineMiB.resident} MiB; killing the engine`);
    const restarted = { restartSeconds: await skald.restartEngine(), engineMiB: await rested() };
    const signalled = await skald.signalSample(sample);
    const handled = await skald.check(0);
    return { versions: skald.versions, empty, filled, restarted, signalled, handled };
  });
}
