import { relative, resolve, sep } from "node:path";
import type { Command } from "commander";
import { SkaldError } from "../../core/errors.js";
import type { Progress } from "../../testing/explore.js";
import type { CheckSource, Report } from "../../testing/report.js";
import { exitCodes, exitSoon, stopSignal } from "../exit.js";
import { integer, type JsonFlag, jsonOption } from "../options.js";
import { jsonLine, printable } from "../render/output.js";

interface Flags extends JsonFlag {
  readonly faults: number;
  readonly samples: number;
  readonly seed: number;
}

export function registerCheck(program: Command): void {
  program
    .command("check")
    .description("run sagas and their real handlers through every schedule of a few faults, with no broker")
    .argument("<module>", "the path of a module that exports checks, or bookstore")
    .option("--faults <count>", "play every schedule of up to this many faults", integer(0), 2)
    .option("--samples <count>", "then play this many random schedules of more faults", integer(0), 200)
    .option("--seed <number>", "the seed of those", integer(0), 1)
    .addOption(jsonOption())
    .action(check);
}

async function check(module: string, flags: Flags): Promise<void> {
  const { importModule } = await import("../service/load-app.js");
  const { isCheck, nameOf } = await import("../../testing/check.js");
  const { search } = await import("../../testing/explore.js");
  const { describeReport } = await import("../../testing/report.js");
  const exports = module === "bookstore" ? await import("../../bookstore/check.js") : await importModule(module);
  const named = Object.entries(exports).flatMap(([name, value]): [string, unknown][] =>
    Array.isArray(value) ? value.map((item, index) => [`${name}[${index}]`, item]) : [[name, value]],
  );
  // What is exported twice is checked once.
  const checks = new Map(named.flatMap(([name, value]) => (isCheck(value) ? [[value, name] as const] : [])));
  if (checks.size === 0) {
    throw new SkaldError("invalid", `${module} exports no check: make one with defineCheck from skald-sagas/testing`);
  }

  const signal = stopSignal();
  const reports: Report[] = [];
  for (const [each, name] of checks) {
    const progress = new ProgressLine(nameOf(each));
    const report = await search(each, { ...flags, signal, onProgress: progress.show }).finally(progress.clear);
    reports.push(report);
    const text = describeReport(report, sourceOf(module, name)).split("\n").map(printable).join("\n");
    if (!flags.json) console.log(text);
    else if (report.violation) console.error(text);
  }
  const total = (count: "schedules" | "violations"): number => reports.reduce((sum, report) => sum + report[count], 0);
  const interrupted = reports.some((report) => report.interrupted);
  const summary = { schedules: total("schedules"), violations: total("violations"), interrupted, checks: reports };
  if (flags.json) console.log(jsonLine(summary));
  process.exitCode = summary.violations > 0 ? exitCodes.failed : interrupted ? exitCodes.unfinished : exitCodes.ok;
  exitSoon();
}

/** For a TypeScript test in the working folder. */
function sourceOf(module: string, name: string): CheckSource {
  const file = module === "bookstore" ? resolve(import.meta.dirname, "../../bookstore/check.js") : resolve(module);
  const path = relative(".", file)
    .replaceAll(sep, "/")
    .replace(/\.([cm]?)ts$/, ".$1js");
  return { imports: [`import * as checks from ${JSON.stringify(`./${path}`)};`], expression: `checks.${name}` };
}

/** One line that is rewritten on a terminal, and a new line now and then in a log. */
class ProgressLine {
  readonly #saga: string;
  #shownAt = performance.now();

  constructor(saga: string) {
    this.#saga = saga;
  }

  readonly show = ({ faults, done, total }: Progress): void => {
    const { isTTY } = process.stderr;
    if (performance.now() - this.#shownAt < (isTTY ? 200 : 10_000)) return;
    this.#shownAt = performance.now();
    const kind = faults === undefined ? "sampled schedules" : `${faults}-fault schedules`;
    this.clear();
    process.stderr.write(`${this.#saga}: ${done} of ${total} ${kind}${isTTY ? "" : "\n"}`);
  };

  readonly clear = (): void => {
    if (process.stderr.isTTY) process.stderr.write("\r\u001b[K");
  };
}
