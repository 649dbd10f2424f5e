import { h, number, span } from "./dom.js";

const [width, height, left, top] = [460, 104, 44, 6];
const bottom = height - 16;

/** `marks` is given the buckets and the functions that place a time and a value. */
function chart({ value, error = value?.error }, { title, series, peak, format, marks }) {
  const { buckets = [], bucketMs = 1, windowMs = 1 } = value ?? {};
  const most = roundUp(Math.max(1, ...buckets.map((bucket) => peak(bucket, bucketMs))));
  const end = (buckets.at(-1)?.at ?? 0) + bucketMs;
  const x = (at) => width - ((end - at) / windowMs) * (width - left);
  const y = (amount) => bottom - (amount / most) * (bottom - top);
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

function roundUp(amount) {
  const power = 10 ** Math.floor(Math.log10(amount));
  return power * [1, 2, 4, 6, 8, 10].find((factor) => factor * power >= amount);
}

export function throughputChart(feed) {
  const rate = (count, bucketMs) => (1000 * count) / bucketMs;
  return chart(feed, {
    title: "Sagas ended a second",
    series: { completed: "good", compensated: "warn" },
    peak: ({ completed, compensated }, bucketMs) => rate(completed + compensated, bucketMs),
    format: number,
    marks: (buckets, bucketMs, x, y) =>
      buckets.map(({ at, completed, compensated }) => {
        const levels = [0, completed, completed + compensated].map((count) => y(rate(count, bucketMs)));
        const bar = (tone, low, high) =>
          h(`rect.${tone}`, { x: x(at), width: x(at + bucketMs) - x(at) - 1.5, y: high, height: low - high });
        const hint = `${new Date(at).toLocaleTimeString()}: ${completed} completed, ${compensated} compensated`;
        return h("g", h("title", hint), bar("good", levels[0], levels[1]), bar("warn", levels[1], levels[2]));
      }),
  });
}

export function latencyChart(feed) {
  const series = { p50: "busy", p99: "accent" };
  return chart(feed, {
    title: "Start to end",
    series,
    peak: ({ p99Ms = 0 }) => p99Ms,
    format: span,
    marks: (buckets, bucketMs, x, y) =>
      Object.entries(series).map(([name, tone]) => {
        const points = buckets.map(
          ({ at, [`${name}Ms`]: ms }) => ms !== undefined && [x(at + bucketMs / 2), y(ms), ms],
        );
        // Where nothing ended there is no latency, so the line breaks.
        const d = points
          .map((point, index) => (point ? `${points[index - 1] ? "L" : "M"}${point[0]} ${point[1]}` : ""))
          .join("");
        const dots = points.map(
          (point) =>
            point && h("circle", { cx: point[0], cy: point[1], r: 2 }, h("title", `${name} ${span(point[2])}`)),
        );
        return h(`g.${tone}`, h("path", { d }), dots);
      }),
  });
}
