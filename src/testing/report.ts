import type { Cast } from "./simulation.js";

/** Everything needed to play one schedule again. */
export interface Schedule extends Cast {
  readonly faults: readonly string[];
}

export interface Violation {
  readonly schedule: Schedule;
  readonly problems: readonly string[];
  readonly story: string;
}

export interface Report {
  /** The saga's name, or the check's own. */
  readonly saga: string;
  /** How many were played in all. */
  readonly schedules: number;
  /** The search stops at the first, so this is 0 or 1. */
  readonly violations: number;
  /** How many schedules there are of no fault, one fault and so on, for each count that was played to its end. */
  readonly exhausted: readonly number[];
  /** How many random schedules of more faults were played. */
  readonly sampled: number;
  readonly seed: number;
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

export function counted(count: number, noun: string): string {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

export function describeViolation({ schedule, problems, story }: Violation): string {
  const cast = `case "${schedule.case}"${schedule.rival ? " with its rival" : ""}`;
  const lines = problems.flatMap((problem) => problem.split("\n")).map((line) => `  ${line}`);
  return `${cast} fails after ${counted(schedule.faults.length, "fault")}:\n${lines.join("\n")}\n\nThe story:\n${story}`;
}

export function describeReport(report: Report, source: CheckSource = { imports: [], expression: "check" }): string {
  const { saga, violation, schedules, exhausted, sampled, seed, interrupted, notCovered } = report;
  if (violation) {
    const test = testFor(saga, violation.schedule, source);
    const played = `Stopped at this violation, after ${counted(schedules, "schedule")}.`;
    return `${saga}: ${describeViolation(violation)}\n\nA test to paste:\n\n${test}\n\n${played}`;
  }
  const counts = exhausted.map((count, faults) => `all ${count.toLocaleString("en")} with ${counted(faults, "fault")}`);
  if (sampled > 0) counts.push(`${sampled.toLocaleString("en")} with more, sampled with seed ${seed}`);
  return [
    `${saga}: ${interrupted ? "interrupted, with " : ""}no violation in ${counted(schedules, "schedule")}`,
    ...counts.map((line) => `  ${line}`),
    "Not covered:",
    ...notCovered.map((line) => `  ${line}`),
  ].join("\n");
}

function testFor(saga: string, { faults, ...cast }: Schedule, { imports, expression }: CheckSource): string {
  return [
    'import { faultScenario } from "skald-sagas/testing";',
    'import { test } from "vitest";',
    ...imports,
    "",
    `test(${JSON.stringify(`${saga} survives ${faults.join(", then ") || cast.case}`)}, async () => {`,
    `  await faultScenario(${expression}, {`,
    `    case: ${JSON.stringify(cast.case)},`,
    ...(cast.rival ? ["    rival: true,"] : []),
    `    faults: [${faults.map((fault) => JSON.stringify(fault)).join(", ")}],`,
    "  });",
    "});",
  ].join("\n");
}
