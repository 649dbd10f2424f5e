import { existsSync } from "node:fs";
import { open, rm, writeFile } from "node:fs/promises";
import { messageOf, SkaldError } from "../../core/errors.js";
import { exitCodes } from "../exit.js";
import type { Lifetime } from "../lifetime.js";
import { print, printable } from "../render/output.js";
import { Driver } from "./driver.js";
import type { LoadFlags } from "./flags.js";
import { htmlReport } from "./html.js";
import { type Plan, type Progress, runLoad } from "./loop.js";
import { formatNumber } from "./plot.js";
import { headline, outcomeRows, type Report, type Row, summaryRows, warnings } from "./report.js";
import { privateTarget, serverTarget } from "./target.js";

const pipedProgressEverySeconds = 5;

export async function load(module: string | undefined, flags: LoadFlags, lifetime: Lifetime): Promise<void> {
  if (flags.report !== undefined) await requireWritable(flags.report);
  const target = flags.server === undefined ? "private" : "server";
  const { bus, saga, inputs, failed } = await (target === "private"
    ? privateTarget(module ?? "bookstore", flags, lifetime)
    : serverTarget(module, flags, lifetime));
  const driver = new Driver(bus, saga, inputs, flags.timeout);
  await driver.probe();

  const plan = planOf(flags);
  const startedAt = Date.now();
  const progress = progressLine();
  const running = runLoad(plan, (index) => driver.send(index), { signal: lifetime.signal, onProgress: progress.show });
  const measurement = await Promise.race(failed ? [running, failed] : [running]).finally(progress.end);

  const report: Report = { saga, target, plan, idPrefix: driver.idPrefix, startedAt, ...driver.tally, ...measurement };
  print(flags, report, text);
  process.exitCode = exitCodeOf(report);
  if (flags.report !== undefined) await writeFile(flags.report, htmlReport(report));
}

function planOf({ rate, count, concurrency, duration }: LoadFlags): Plan {
  return {
    concurrency: concurrency ?? (rate === undefined ? 64 : 10_000),
    rate,
    count,
    durationMs: duration ?? (count === undefined ? 10_000 : undefined),
  };
}

/** Before the run, so that a long one is not lost to a typing mistake. */
async function requireWritable(path: string): Promise<void> {
  const existed = existsSync(path);
  const file = await open(path, "a").catch((error) => {
    throw new SkaldError("invalid", `cannot write the report: ${messageOf(error)}`);
  });
  await file.close();
  if (!existed) await rm(path);
}

function exitCodeOf({ unaccounted, stuck, sent, accepted }: Report): number {
  if (unaccounted > 0) return exitCodes.failed;
  if (sent > 0 && accepted === 0) return exitCodes.unavailable;
  return stuck > 0 ? exitCodes.unfinished : exitCodes.ok;
}

/** One line that is redrawn on a terminal, and a new line now and then elsewhere. */
function progressLine(): { show(progress: Progress): void; end(): void } {
  const { stderr } = process;
  let shownAt = 0;
  let ended = false;
  const clear = (): void => void (stderr.isTTY && stderr.write("\r\x1b[K"));
  return {
    show({ atSeconds, finished, perSecond, outstanding, latencyMs }) {
      if (ended || (!stderr.isTTY && atSeconds - shownAt < pipedProgressEverySeconds)) return;
      shownAt = atSeconds;
      const counts = `${formatNumber(finished)} ended, ${formatNumber(outstanding)} under way`;
      const speed = `${formatNumber(Math.round(perSecond))}/s${latencyMs ? `, p99 ${latencyMs.p99} ms` : ""}`;
      const line = `${Math.floor(atSeconds)} s: ${counts}, ${speed}`;
      clear();
      stderr.write(stderr.isTTY ? line.slice(0, (stderr.columns || 80) - 1) : `${line}\n`);
    },
    end() {
      ended = true;
      clear();
    },
  };
}

function text(report: Report): string {
  const table = (rows: readonly Row[]): string[] => {
    const width = Math.max(...rows.map(([label]) => label.length));
    return rows.map(([label, value]) => `${label.padEnd(width)}  ${value}`);
  };
  return [[headline(report)], table(summaryRows(report)), table(outcomeRows(report)), warnings(report)]
    .filter((lines) => lines.length > 0)
    .map((lines) => lines.map(printable).join("\n"))
    .join("\n\n");
}
