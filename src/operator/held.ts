import type { Bus } from "../transport/bus.js";
import { findEngines } from "./processes.js";

export interface HeldPartition {
  readonly partition: number;
  /** What its log has lost. */
  readonly message: string;
}

/** The partitions that running engines hold. */
export async function findHeld(bus: Bus): Promise<HeldPartition[]> {
  const troubles = (await findEngines(bus)).flatMap(({ troubles }) => troubles.filter(({ held }) => held));
  const once = new Map(troubles.map(({ partition, message }) => [partition, { partition, message }]));
  return [...once.values()].sort((a, b) => a.partition - b.partition);
}
