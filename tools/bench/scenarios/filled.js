import { runLoad } from "../../../dist/cli/load/loop.js";
import { measureRound, summarize, tell } from "../rounds.js";
import { Skald } from "../skald.js";
import { round } from "../support/figures.js";
import { telling } from "../support/progress.js";
import { scoped } from "../support/scope.js";

const sampleSize = 1000;

/**
 * The empty system is measured before and after the filled one, not between its rounds: what the filled one does
 * in the background would slow the empty one, and flatter the ratio.
 */
export async function filled(settings) {
  const before = await measureEmpty(settings);
  const { rounds, ...filling } = await scoped((scope) => measureFilled(scope, settings));
  const after = await measureEmpty(settings);
  const engines = {
    empty: { label: "Skald, empty", ...summarize([...before, ...after]) },
    filled: { label: `Skald, ${settings.ended} ended and ${settings.waiting} waiting`, ...summarize(rounds) },
  };
  return { ...filling, engines, filledDividedByEmpty: round(engines.filled.perSecond / engines.empty.perSecond) };
}

async function measureEmpty(settings) {
  const rounds = [];
  while (rounds.length < settings.rounds) {
    rounds.push(await scoped(async (scope) => measureRound(await Skald.start(scope), settings)));
    tell("empty", rounds.at(-1));
  }
  return rounds;
}

async function measureFilled(scope, settings) {
  const { ended, waiting, clients } = settings;
  const skald = await Skald.start(scope);
  // The waiting ones come first, so that every trim of the log has to carry them forward.
  await skald.fillWaiting(waiting, clients, telling("waiting"));
  const fill = await skald.measure({ concurrency: clients, count: ended }, 0, telling("ended"));
  const rounds = [];
  for (let first = ended; rounds.length < settings.rounds; first += rounds.at(-1).sagas) {
    rounds.push(await measureRound(skald, settings, { first }));
    tell("filled", rounds.at(-1));
  }
  return {
    rounds,
    versions: skald.versions,
    fillPerSecond: fill.perSecond,
    storageMiB: await skald.storageMiB(),
    memoryMiB: { engine: skald.engineMemoryMiB(), broker: skald.brokerMemoryMiB() },
    readBack: await readBack(skald, ended),
    signalled: await skald.signalSample(sampleSize),
  };
}

/** Proves that the ended sagas are still there. */
async function readBack(skald, ended) {
  const count = Math.min(sampleSize, ended);
  const read = async (index) => {
    const { status } = await skald.client.get("checkout", `order-${Math.floor((index * ended) / count)}`);
    if (status !== "completed" && status !== "compensated") throw new Error(`an ended saga reads back as ${status}`);
    return { kind: status, finished: true };
  };
  const { finished, latencyMs } = await runLoad({ concurrency: 1, count }, read);
  return { found: finished, latencyMs };
}
