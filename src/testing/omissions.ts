// What a report says about the limits of its search.
import type { Coverage } from "./coverage.js";
import type { Pruning } from "./fault-schedule-runner.js";
import { maxSwitches } from "./isolation.js";
import { counted, type Violation } from "./report.js";

export interface Tally {
  schedules: number;
  skipped: number;
  sampled: number;
  unrepeatable: number;
  needOperator: number;
  pairs: number;
  interleavings: number;
  stalledPairs: number;
}

export function assumptionsOf(pruning: Pruning, wasAsked: boolean, usesStates: boolean): string[] {
  if (!pruning) {
    return wasAsked
      ? ["nothing: it was turned off, because the same calls had different results, such as random ids"]
      : [];
  }
  return [
    "that setUp always makes the same world, and that the same calls in the same order leave it in the same state",
    ...(usesStates
      ? ["that participants share no data, that stateOf returns all of each one's, and that invariants read no more"]
      : []),
    "that saga code and schemas give the same results for the same arguments",
    "that no outcome depends on the real clock, on chance, or on the id or the times in an event",
  ];
}

export function gapsOf(
  exhausted: readonly number[],
  tally: Tally,
  coverage: Coverage,
  unmet: readonly string[],
): string[] {
  const { sampled, unrepeatable, needOperator, pairs, stalledPairs } = tally;
  const beyond = `schedules of ${exhausted.length} or more faults`;
  const { onPostgres, notOnPostgres: elsewhere } = coverage;
  return [
    sampled > 0 ? `${beyond}, apart from the sample` : beyond,
    ...coverage.gaps,
    needOperator > 0 &&
      `the invariants of ${counted(needOperator, "schedule")} that ended stuck, because a provider may have ` +
        "forgotten a key and its handler has no reconcile hook",
    unrepeatable > 0 &&
      `${counted(unrepeatable, "schedule")} whose faults did not recur: the world is not deterministic`,
    elsewhere.length > 0 &&
      `lost updates, write skew and deadlocks in ${elsewhere.join(", ")}: not tried, since that needs stores on PostgreSQL`,
    onPostgres.length > 0 &&
      pairs + stalledPairs === 0 &&
      `lost updates, write skew and deadlocks in ${onPostgres.join(", ")}: no two handlers were ever due at once, so give a case a rival`,
    pairs + stalledPairs > 0 &&
      unmet.length > 0 &&
      `lost updates, write skew and deadlocks in ${counted(unmet.length, "pair")} of handlers that never ran at once: ` +
        unmet.join(", "),
    stalledPairs > 0 &&
      `some orders of ${counted(stalledPairs, "pair")} of handlers, of which one waited for the other outside ` +
        "PostgreSQL, as it does if their pool has one connection",
    pairs > 0 &&
      `three handlers at once, overlaps after more than one fault, and orders of statements with more than ${maxSwitches} switches`,
    "other inputs, and a third case at once",
  ].filter((line) => line !== false);
}

/** Worlds that disturb each other explain such a violation, but so does a bug that strikes by chance. */
export function unconfirmed({ schedule, problems }: Violation): string {
  const [problem] = problems.join("\n").split("\n");
  return (
    `a violation in case "${schedule.case}" that came with several workers and not with one, so either their worlds ` +
    `disturb each other or it strikes by chance: ${problem}`
  );
}
