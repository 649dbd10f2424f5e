import type { Result } from "./judge.js";
import type { Cast } from "./simulation.js";

/** Everything needed to play one schedule again. */
export interface FaultSchedule extends Cast {
  readonly faults: readonly string[];
  /** Two messages whose handlers run at once on PostgreSQL, in each order of their statements. */
  readonly overlap?: readonly [string, string];
}

export interface Violation {
  readonly schedule: FaultSchedule;
  readonly problems: readonly string[];
  readonly story: string;
  /** @internal The same with its sensitive fields. */
  readonly revealed?: Pick<Violation, "problems" | "story">;
}

export interface Report {
  /** The saga's name, or the check's own. */
  readonly saga: string;
  /** How many were played in all. */
  readonly schedules: number;
  /** The search stops at the first, so this is 0 or 1. */
  readonly violations: number;
  /** How many were played of no fault, one fault and so on, for each count that was searched to its end. */
  readonly exhausted: readonly number[];
  /** How many were left out, with all that would follow them, because they add a fault at a state seen before. */
  readonly skipped: number;
  /** How many random schedules of more faults were played. */
  readonly sampled: number;
  readonly seed: number;
  /** How many pairs of handlers ran at once on PostgreSQL, and in how many schedules. */
  readonly interleaved: { readonly pairs: number; readonly schedules: number };
  /** What the pruning takes for granted. */
  readonly assumes: readonly string[];
  /** Whether it was stopped before it had played all that was asked. */
  readonly interrupted: boolean;
  readonly notCovered: readonly string[];
  /** The failing schedule with the fewest faults. */
  readonly violation?: Violation;
}

/** How a pasted test reaches its check. */
export interface CheckSource {
  readonly imports: readonly string[];
  readonly expression: string;
}

export function violationOf(
  played: Cast,
  faults: readonly string[],
  { problems, story }: Result,
): Violation | undefined {
  if (problems.length === 0) return undefined;
  return { schedule: { ...played, faults }, ...story.masked(problems), revealed: { problems, story: String(story) } };
}

/** A report as it leaves the search, with its sensitive fields or without any trace of them. */
export function forReader(report: Report, reveal: boolean): Report {
  if (!report.violation) return report;
  const { revealed, ...masked } = report.violation;
  return { ...report, violation: { ...masked, ...(reveal && revealed) } };
}

export function counted(count: number, noun: string): string {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

export function describeViolation({ schedule, problems, story }: Violation): string {
  const cast = `case "${schedule.case}"${schedule.rival ? " with its rival" : ""}`;
  const lines = problems.flatMap((problem) => problem.split("\n")).map((line) => `  ${line}`);
  const overlap = schedule.overlap ? `, when ${schedule.overlap.join(" and ")} overlap` : "";
  return `${cast} fails after ${counted(schedule.faults.length, "fault")}${overlap}:\n${lines.join("\n")}\n\nThe story:\n${story}`;
}

export function describeReport(report: Report, source: CheckSource = { imports: [], expression: "check" }): string {
  const {
    saga,
    violation,
    schedules,
    exhausted,
    skipped,
    sampled,
    seed,
    interleaved,
    interrupted,
    assumes,
    notCovered,
  } = report;
  if (violation) {
    const test = testFor(saga, violation.schedule, source);
    const played = `Stopped at this violation, after ${counted(schedules, "schedule")}.`;
    return `${saga}: ${describeViolation(violation)}\n\nA test to paste:\n\n${test}\n\n${played}`;
  }
  const counts = exhausted.map((count, faults) => `all ${count.toLocaleString("en")} with ${counted(faults, "fault")}`);
  if (interleaved.pairs > 0) {
    const pairs = counted(interleaved.pairs, "pair");
    counts.push(`${interleaved.schedules.toLocaleString("en")} that interleave ${pairs} of handlers on PostgreSQL`);
  }
  if (sampled > 0) counts.push(`${sampled.toLocaleString("en")} with more, sampled with seed ${seed}`);
  return [
    `${saga}: ${interrupted ? "interrupted, with " : ""}no violation in ${counted(schedules, "schedule")}`,
    ...counts.map((line) => `  ${line}`),
    ...(skipped > 0 ? [`Skipped ${counted(skipped, "schedule")} that would add a fault at a state seen before.`] : []),
    ...(assumes.length > 0 ? ["Pruning assumes:"] : []),
    ...assumes.map((line) => `  ${line}`),
    "Not covered:",
    ...notCovered.map((line) => `  ${line}`),
  ].join("\n");
}

function testFor(
  saga: string,
  { faults, overlap, ...cast }: FaultSchedule,
  { imports, expression }: CheckSource,
): string {
  const troubles = overlap ? [...faults, `${overlap.join(" and ")} at once`] : faults;
  const list = (items: readonly string[]): string => `[${items.map((item) => JSON.stringify(item)).join(", ")}]`;
  return [
    'import { faultScenario } from "skald-sagas/testing";',
    'import { test } from "vitest";',
    ...imports,
    "",
    `test(${JSON.stringify(`${saga} survives ${troubles.join(", then ") || cast.case}`)}, async () => {`,
    `  await faultScenario(${expression}, {`,
    `    case: ${JSON.stringify(cast.case)},`,
    ...(cast.rival ? ["    rival: true,"] : []),
    `    faults: ${list(faults)},`,
    ...(overlap ? [`    overlap: ${list(overlap)},`] : []),
    "  });",
    // Each order of the statements gets a fresh database.
    overlap ? "}, 120_000);" : "});",
  ].join("\n");
}
