export interface Series {
  readonly name: string;
  readonly points: readonly (readonly [x: number, y: number])[];
}

export interface Tick {
  readonly at: number;
  readonly label: string;
}

export interface Plot {
  readonly xLabel: string;
  readonly yLabel: string;
  readonly series: readonly Series[];
  /** By default, round numbers from 0. */
  readonly xTicks?: readonly Tick[];
}

const width = 880;
const height = 280;
const margin = { left: 64, right: 24, top: 32, bottom: 44 };
/** Distinct to colour-blind readers too. */
const colors = ["#0072b2", "#e69f00", "#cc79a7"];

export function escapeHtml(text: string): string {
  return text.replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

export function formatNumber(value: number): string {
  return value.toLocaleString("en-US");
}

/** Draws lines as an SVG element that needs no script or style sheet. */
export function linePlot({ xLabel, yLabel, series, xTicks }: Plot): string {
  const points = series.flatMap((line) => line.points);
  const across = xTicks ?? roundTicks(points.reduce((most, [x]) => Math.max(most, x), 0));
  const up = roundTicks(points.reduce((most, [, y]) => Math.max(most, y), 0));
  const [right, bottom] = [width - margin.right, height - margin.bottom];
  const x = scale(across, margin.left, right);
  const y = scale(up, bottom, margin.top);
  const text = (left: number, top: number, anchor: string, content: string): string =>
    `<text x="${left}" y="${top}" text-anchor="${anchor}">${escapeHtml(content)}</text>`;

  const lines = series.map((line, index) => {
    const color = colors[index % colors.length];
    const path = line.points.map(([a, b]) => `${x(a)},${y(b)}`).join(" ");
    const dots = line.points.length > 60 ? [] : line.points;
    const keyAt = right - (series.length - index) * 80;
    return [
      `<polyline points="${path}" fill="none" stroke="${color}" stroke-width="2" stroke-linejoin="round"/>`,
      ...dots.map(([a, b]) => `<circle cx="${x(a)}" cy="${y(b)}" r="2.5" fill="${color}"/>`),
      series.length > 1 ? `<path d="M${keyAt} 12h16" stroke="${color}" stroke-width="3"/>` : "",
      series.length > 1 ? text(keyAt + 22, 16, "start", line.name) : "",
    ].join("");
  });
  return [
    `<svg viewBox="0 0 ${width} ${height}" role="img" aria-label="${escapeHtml(`${yLabel} by ${xLabel}`)}" font-size="13" fill="currentColor">`,
    ...up.map(({ at }) => `<path d="M${margin.left} ${y(at)}H${right}" stroke="currentColor" opacity=".15"/>`),
    ...up.map(({ at, label }) => text(margin.left - 8, y(at) + 4, "end", label)),
    ...across.map(({ at, label }) => text(x(at), bottom + 18, "middle", label)),
    text(0, 16, "start", yLabel),
    text((margin.left + right) / 2, height - 6, "middle", xLabel),
    ...lines,
    "</svg>",
  ].join("\n");
}

function scale(ticks: readonly Tick[], from: number, to: number): (value: number) => number {
  const most = ticks.at(-1)?.at || 1;
  return (value) => Math.round((from + (value / most) * (to - from)) * 10) / 10;
}

/** From 0 to `most` or just past it, in steps of 1, 2 or 5 times a power of ten. */
function roundTicks(most: number): Tick[] {
  const top = most || 1;
  const power = 10 ** Math.floor(Math.log10(top / 6));
  const step = power * ([1, 2, 5].find((factor) => top / (power * factor) <= 6) ?? 10);
  return Array.from({ length: Math.ceil(top / step) + 1 }, (_, index) => ({
    at: index * step,
    label: formatNumber(index * step),
  }));
}
