import { join } from "node:path";
import { sizes } from "../growth-app.js";
import { Skald } from "../skald.js";
import { round } from "../support/figures.js";
import { scoped } from "../support/scope.js";
import { cpuMs } from "../support/usage.js";

export const growthKinds = ["items", "signals", "steps"];

const module = join(import.meta.dirname, "../growth-app.js");

/** What one saga costs the engine with 100 and with 1,000 items, signals or steps. Linear growth is a ratio of 10. */
export async function growth({ kinds, sagas }) {
  const result = {};
  for (const kind of kinds) {
    const figures = [];
    for (const size of sizes) figures.push(await measure(kind, size, sagas));
    const [small, large] = figures;
    const ratio = (field) => round(large[field] / small[field]);
    result[kind] = { small, large, ratios: { ms: ratio("ms"), engineCpuMs: ratio("engineCpuMs") } };
    console.error(`${kind}: ${small.ms} ms at ${small.size}, ${large.ms} ms at ${large.size}`);
  }
  return result;
}

/** Each size has an engine of its own, which does as much work in all as the others, after the same warm-up. */
function measure(kind, size, sagas) {
  return scoped(async (scope) => {
    const skald = await Skald.start(scope, { module });
    const [pid] = skald.pids().engine;
    for (let number = 0; number < 5; number++) await play(skald, kind, sizes[0], `warm-${number}`);
    const count = (sagas * sizes.at(-1)) / size;
    const before = { at: performance.now(), cpuMs: cpuMs(pid), memory: skald.engineMemoryMiB() };
    for (let number = 0; number < count; number++) await play(skald, kind, size, `saga-${number}`);
    return {
      size,
      sagas: count,
      ms: round((performance.now() - before.at) / count),
      engineCpuMs: round((cpuMs(pid) - before.cpuMs) / count),
      engineMiB: { before: before.memory.resident, peak: skald.engineMemoryMiB().peak },
    };
  });
}

async function play({ client }, kind, size, id) {
  const name = kind === "steps" ? `steps-${size}` : kind;
  await client.start(name, { id, input: { size } });
  for (let index = 0; kind === "signals" && index < size; index++) {
    await client.signal(name, id, { name: `offers[${index}].offer`, signalId: 1, data: { cents: 1 } });
  }
  const { status, output } = await client.outcome(name, id);
  if (output !== size) throw new Error(`${name}/${id} should give ${size}, but is ${status} with ${output}`);
}
