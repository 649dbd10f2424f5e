import type { Tally } from "./driver.js";
import type { Measurement, Plan } from "./loop.js";
import { formatNumber } from "./plot.js";

/** What `skald load --json` prints. */
export interface Report extends Measurement, Readonly<Tally> {
  readonly saga: string;
  readonly target: "private" | "server";
  readonly plan: Plan;
  readonly idPrefix: string;
  /** Milliseconds since 1970. */
  readonly startedAt: number;
}

export type Row = readonly [label: string, value: string];

export function headline({ saga, target, plan: { rate, concurrency } }: Report): string {
  const most = formatNumber(concurrency);
  const loop = rate === undefined ? `${most} at once` : `${formatNumber(rate)} a second, at most ${most} at once`;
  return `${saga} on ${target === "private" ? "a private stack" : "a running system"}, ${loop}`;
}

export function summaryRows({ sent, finished, seconds, perSecond, latencyMs, errors }: Report): Row[] {
  const pairs = (record: object): string =>
    Object.entries(record)
      .map(([name, value]) => `${name.replace("p999", "p99.9")} ${formatNumber(value)}`)
      .join(" · ");
  const rows: Row[] = [
    ["Sagas", `${formatNumber(finished)} ended of ${formatNumber(sent)} sent, in ${seconds.toFixed(1)} s`],
    ["Throughput", `${formatNumber(perSecond)} a second`],
  ];
  if (latencyMs) rows.push(["Latency, ms", pairs(latencyMs)]);
  if (Object.keys(errors).length > 0) rows.push(["Failed requests", pairs(errors)]);
  return rows;
}

export function outcomeRows({ outcomes, sent }: Report): Row[] {
  return Object.entries(outcomes).map(([kind, count]) => [
    kind,
    `${formatNumber(count)} (${((100 * count) / sent).toFixed(1)}%)`,
  ]);
}

/** What the reader must know before trusting the figures. */
export function warnings({ unaccounted, unaccountedIds, unsent, stuck, accepted, sent }: Report): string[] {
  return [
    unaccounted > 0 && `Unaccounted for: ${formatNumber(unaccounted)}, such as ${unaccountedIds[0]}.`,
    stuck > 0 && `Stuck: ${formatNumber(stuck)}.`,
    sent > 0 && accepted === 0 && "No start was confirmed.",
    unsent > 0 && `The rate was not kept: ${formatNumber(unsent)} fell due but were never sent.`,
  ].filter((warning) => warning !== false);
}
