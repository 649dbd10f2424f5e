import type { ActivityReport, Bucket } from "../activity.js";
import type { Feed } from "./data.js";
import { type Content, h, type Markup } from "./dom.js";
import { number, span } from "./format.js";

/** Places a time or an amount on its axis. */
type Scale = (value: number) => number;

interface Chart {
  readonly title: string;
  /** The tone of each series, by its name. */
  readonly series: Readonly<Record<string, string>>;
  peak(bucket: Bucket, bucketMs: number): number;
  format(amount: number): string;
  marks(buckets: readonly Bucket[], bucketMs: number, x: Scale, y: Scale): Content;
}

const [width, height, left, top] = [460, 104, 44, 6];
const bottom = height - 16;

function chart(
  { value, error = value?.error }: Feed<ActivityReport>,
  { title, series, peak, format, marks }: Chart,
): Markup {
  const { buckets = [], bucketMs = 1, windowMs = 1 } = value ?? {};
  const most = roundUp(Math.max(1, ...buckets.map((bucket) => peak(bucket, bucketMs))));
  const end = (buckets.at(-1)?.at ?? 0) + bucketMs;
  const x: Scale = (at) => width - ((end - at) / windowMs) * (width - left);
  const y: Scale = (amount) => bottom - (amount / most) * (bottom - top);
  const grid = [0, most / 2, most].map((amount) => [
    h("line", { x1: left, x2: width, y1: y(amount), y2: y(amount) }),
    h("text", { x: left - 6, y: y(amount) + 3, "text-anchor": "end" }, amount ? format(amount) : "0"),
  ]);
  const unread = buckets.length * bucketMs < windowMs;
  return h(
    "figure.card",
    h(
      "figcaption",
      h("b", title),
      Object.entries(series).map(([name, tone]) => h(`span.legend.${tone}`, name)),
    ),
    error
      ? h("p.notice.bad", error)
      : h(
          "svg",
          { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title },
          grid,
          h(
            "text",
            { x: left, y: height - 2 },
            value && `${span(windowMs)} ago${unread ? " (the start was not read)" : ""}`,
          ),
          h("text", { x: width, y: height - 2, "text-anchor": "end" }, "now"),
          h("g", marks(buckets, bucketMs, x, y)),
        ),
  );
}

function roundUp(amount: number): number {
  const power = 10 ** Math.floor(Math.log10(amount));
  return power * ([1, 2, 4, 6, 8].find((factor) => factor * power >= amount) ?? 10);
}

export function throughputChart(feed: Feed<ActivityReport>): Markup {
  const rate = (count: number, bucketMs: number): number => (1000 * count) / bucketMs;
  return chart(feed, {
    title: "Sagas ended a second",
    series: { completed: "good", compensated: "warn" },
    peak: ({ completed, compensated }, bucketMs) => rate(completed + compensated, bucketMs),
    format: number,
    marks: (buckets, bucketMs, x, y) =>
      buckets.map(({ at, completed, compensated }) => {
        const level = (count: number): number => y(rate(count, bucketMs));
        const bar = (tone: string, from: number, to: number): Markup =>
          h(`rect.${tone}`, {
            x: x(at),
            width: x(at + bucketMs) - x(at) - 1.5,
            y: level(to),
            height: level(from) - level(to),
          });
        const hint = `${new Date(at).toLocaleTimeString()}: ${completed} completed, ${compensated} compensated`;
        return h("g", h("title", hint), bar("good", 0, completed), bar("warn", completed, completed + compensated));
      }),
  });
}

export function latencyChart(feed: Feed<ActivityReport>): Markup {
  const series = { p50: "busy", p99: "accent" };
  return chart(feed, {
    title: "Start to end",
    series,
    peak: ({ p99Ms = 0 }) => p99Ms,
    format: span,
    marks: (buckets, bucketMs, x, y) =>
      Object.entries(series).map(([name, tone]) => {
        const points = buckets.map((bucket) => {
          const ms = bucket[`${name as keyof typeof series}Ms`];
          return ms !== undefined && { x: x(bucket.at + bucketMs / 2), y: y(ms), ms };
        });
        // Where nothing ended there is no latency, so the line breaks.
        const d = points
          .map((point, index) => (point ? `${points[index - 1] ? "L" : "M"}${point.x} ${point.y}` : ""))
          .join("");
        const dots = points.map(
          (point) => point && h("circle", { cx: point.x, cy: point.y, r: 2 }, h("title", `${name} ${span(point.ms)}`)),
        );
        return h(`g.${tone}`, h("path", { d }), dots);
      }),
  });
}
