import { availableParallelism } from "node:os";
import { relative, resolve, sep } from "node:path";
import type { Command } from "commander";
import type { CheckSource, Report } from "../../testing/report.js";
import type { Progress } from "../../testing/search.js";
import { exitCodes, stopSignal } from "../exit.js";
import { integer, type JsonFlag, jsonOption, type RevealFlag, revealOption } from "../options.js";
import { jsonLine, printable } from "../render/output.js";

interface Flags extends JsonFlag, RevealFlag {
  readonly faults: number;
  readonly samples: number;
  readonly seed: number;
  readonly prune: boolean;
  readonly workers?: number;
}

/** Each one remembers the world's answers for itself, so many more would mostly repeat each other. */
const maxDefaultWorkers = 8;
const aloneForMs = 500;

export function registerCheck(program: Command): void {
  program
    .command("check")
    .description("run sagas and their real handlers through every schedule of a few faults, with no broker")
    .argument("<module>", "the path of a module that exports checks, or bookstore")
    .option("--faults <count>", "play every schedule of up to this many faults", integer(0), 2)
    .option("--samples <count>", "then play this many random schedules of more faults", integer(0), 200)
    .option("--seed <number>", "the seed of those", integer(0), 1)
    .option("--no-prune", "play every schedule in a real world, even from a state seen before")
    .option("--workers <count>", "how many processes play schedules (default: one for each core, up to 8)", integer(1))
    .addOption(revealOption())
    .addOption(jsonOption())
    .action(check);
}

async function check(module: string, flags: Flags): Promise<void> {
  const { loadChecks } = await import("../check/load-checks.js");
  const { startWorker } = await import("../check/start-worker.js");
  const { nameOf } = await import("../../testing/check.js");
  const { search } = await import("../../testing/search.js");
  const { describeReport } = await import("../../testing/report.js");
  (await import("../service/heap.js")).tuneYoungCollections();
  const checks = await loadChecks(module);
  const count = (flags.workers ?? Math.min(availableParallelism(), maxDefaultWorkers)) - 1;
  const afterMs = flags.workers === undefined ? aloneForMs : 0;

  const signal = stopSignal();
  const reports: Report[] = [];
  for (const [each, name] of checks) {
    const progress = new ProgressLine(nameOf(each));
    const workers = count > 0 ? { count, afterMs, start: () => startWorker(module, name) } : undefined;
    const report = await search(each, { ...flags, signal, onProgress: progress.show }, workers).finally(progress.clear);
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

  readonly show = ({ faults, done, total, interleaving }: Progress): void => {
    const { isTTY } = process.stderr;
    if (performance.now() - this.#shownAt < (isTTY ? 200 : 10_000)) return;
    this.#shownAt = performance.now();
    const kind = faults === undefined ? "sampled schedules" : `${faults}-fault schedules`;
    this.clear();
    process.stderr.write(
      `${this.#saga}: ${done} of ${total} ${kind}${interleaving ? " interleaved" : ""}${isTTY ? "" : "\n"}`,
    );
  };

  readonly clear = (): void => {
    if (process.stderr.isTTY) process.stderr.write("\r\u001b[K");
  };
}
