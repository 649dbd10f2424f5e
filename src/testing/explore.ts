import { shareAcrossCopies } from "../core/copies.js";
import { SkaldError } from "../core/errors.js";
import { checkOptions, type OptionNames } from "../core/options.js";
import { type Check, requireCheck } from "./check.js";
import { playInterleavings } from "./isolation.js";
import { describeReport, describeViolation, type FaultSchedule, type Report } from "./report.js";
import { type ExploreOptions, search } from "./search.js";

const exploreOptions: OptionNames<ExploreOptions> = {
  faults: true,
  samples: true,
  seed: true,
  prune: "boolean",
  reveal: "boolean",
  signal: true,
  onProgress: true,
};

/** Its message tells the shortest failing schedule as a story, with a test to paste. */
export class CheckFailed extends Error {
  static {
    shareAcrossCopies(CheckFailed, "CheckFailed");
  }

  override readonly name = "CheckFailed";
  readonly report: Report;

  constructor(report: Report) {
    super(describeReport(report));
    this.report = report;
    // Test runners print an error's fields, and the message says it all.
    Object.defineProperty(this, "report", { enumerable: false });
  }
}

/** Puts a check through every schedule of a few faults and a sample of longer ones. Throws `CheckFailed` if one fails. */
export async function explore(check: Check, options: ExploreOptions = {}): Promise<Report> {
  checkOptions("explore()", options, exploreOptions);
  const report = await search(check, options);
  if (report.violation) throw new CheckFailed(report);
  return report;
}

/**
 * Plays one schedule as `explore` does, and returns its story. Throws if it fails, or if one of its faults cannot strike.
 * With `overlap` it plays each order of the two handlers' statements, so the test outlives a change to their SQL.
 */
export async function faultScenario(check: Check, schedule: FaultSchedule): Promise<string> {
  requireCheck(check);
  checkOptions("the schedule", schedule, { faults: true, case: true, rival: "boolean", overlap: true });
  const { overlap } = schedule;
  if (overlap !== undefined && !(Array.isArray(overlap) && overlap.length === 2)) {
    throw new SkaldError("invalid", 'overlap must name two messages, such as ["run stock", "rival\'s run stock"]');
  }
  const { result, faults, met, stalled } = await playInterleavings(check, schedule);
  const changed = "the saga or its handlers have changed";
  const problems = [
    ...result.problems,
    result.needsOperator && "a saga or an event needs an operator, because its provider may have forgotten a key",
    ...faults.missed.map((fault) => `"${fault}" never struck: ${changed}`),
    overlap && !met && `"${overlap.join('" and "')}" were never due at once on PostgreSQL: ${changed}`,
    stalled && "one handler waited for the other outside PostgreSQL, as it does if their pool has one connection",
  ].filter((problem) => typeof problem === "string");
  if (problems.length > 0) throw new Error(describeViolation({ schedule, ...result.story.masked(problems) }));
  return String(result.story);
}
