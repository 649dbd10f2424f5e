import { setImmediate as nextTurn } from "node:timers/promises";
import { isStalled, type Summary } from "../core/answer.js";
import { splitLabel } from "../core/labels.js";
import { hasEnded } from "../core/protocol.js";

export const liveStatuses = ["running", "compensating", "stuck"] as const;

export type Headcount = Record<(typeof liveStatuses)[number] | "stalled", number>;

export interface Counted extends Summary {
  /** Its definition's label. */
  readonly label: string;
}

const sagasPerTurn = 5000;

/** Counts live sagas by their saga's name, in slices, so that the engine goes on working meanwhile. */
export async function takeCensus(
  names: readonly string[],
  partitions: readonly Iterable<Counted>[],
  warnAfterMs: number,
): Promise<Map<string, Headcount>> {
  const byName = new Map<string, Headcount>();
  const byLabel = new Map<string, Headcount>();
  const named = (name: string): Headcount => {
    const counts = byName.get(name) ?? { running: 0, compensating: 0, stuck: 0, stalled: 0 };
    byName.set(name, counts);
    return counts;
  };
  for (const name of names) named(name);
  const now = Date.now();
  let seen = 0;
  for (const sagas of partitions) {
    for (const saga of sagas) {
      if (++seen % sagasPerTurn === 0) await nextTurn();
      const { label, status } = saga;
      if (hasEnded(status)) continue;
      let counts = byLabel.get(label);
      if (!counts) {
        counts = named(splitLabel(label).saga);
        byLabel.set(label, counts);
      }
      counts[status]++;
      if (isStalled(saga, now, warnAfterMs)) counts.stalled++;
    }
  }
  return byName;
}
