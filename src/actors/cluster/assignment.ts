import { createHash } from "node:crypto";

/**
 * Gives each partition to one of the engines, evenly. Every engine that sees the same members computes the same
 * answer, and a change of members moves few partitions.
 */
export function assign(partitions: number, engines: readonly string[]): string[] {
  const loads = new Map(engines.map((engine) => [engine, 0]));
  const owners: string[] = [];
  const wishes = engines
    .flatMap((engine) =>
      Array.from({ length: partitions }, (_, partition) => {
        const score = createHash("sha256").update(`${engine} ${partition}`).digest().readUIntBE(0, 6);
        return { engine, partition, score };
      }),
    )
    .sort((a, b) => a.score - b.score);
  // First an equal share for everyone, then one more each for what is left.
  const share = Math.floor(partitions / engines.length);
  for (const limit of [share, share + 1]) {
    for (const { engine, partition } of wishes) {
      const load = loads.get(engine) as number;
      if (owners[partition] !== undefined || load >= limit) continue;
      owners[partition] = engine;
      loads.set(engine, load + 1);
    }
  }
  return owners;
}
