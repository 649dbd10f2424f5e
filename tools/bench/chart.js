import { escapeHtml, formatNumber } from "../../dist/cli/load/plot.js";

const labelWidth = 300;
const panelWidth = 330;
const barWidth = 240;
const rowHeight = 30;
const top = 62;
const colors = { skald: "#0072b2", limit: "#d0d7de" };

/** The comparison as an SVG file with a background of its own, so that it reads on a dark page too. */
export function chart({ settings, engines }) {
  const panels = [
    [`Sagas a second, ${settings.clients} clients`, "more is better", (engine) => Math.round(engine.perSecond)],
    ["Median latency in ms, one client", "less is better", (engine) => engine.oneClientP50Ms],
  ];
  const rows = Object.entries(engines);
  const [width, height] = [labelWidth + panels.length * panelWidth, top + rows.length * rowHeight + 36];
  const text = (x, y, content, extra = "") => `<text x="${x}" y="${y}"${extra}>${escapeHtml(content)}</text>`;
  const faint = ' fill="#59636e" font-size="12"';
  const bars = panels.flatMap(([title, hint, figure], panel) => {
    const x = labelWidth + panel * panelWidth;
    const most = Math.max(...rows.map(([, engine]) => figure(engine)));
    return [
      text(x, 28, title, ' font-weight="600"'),
      text(x, 46, hint, faint),
      ...rows.flatMap(([name, engine], row) => {
        const length = Math.max(1, Math.round((figure(engine) / most) * barWidth));
        const y = top + row * rowHeight;
        return [
          `<rect x="${x}" y="${y}" width="${length}" height="20" fill="${colors[/skald|limit/.exec(name)?.[0]] ?? "#818b98"}"/>`,
          text(x + length + 6, y + 15, formatNumber(figure(engine))),
        ];
      }),
    ];
  });
  const delay = settings.fsyncDelayMs ? `, ${settings.fsyncDelayMs} ms added to each` : "";
  const rounds = settings.rounds > 1 ? `Median of ${settings.rounds} rounds.` : "One round.";
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" viewBox="0 0 ${width} ${height}" font-family="system-ui, sans-serif" font-size="14" fill="#1f2328">`,
    "<title>Throughput and latency of a five-step saga</title>",
    '<rect width="100%" height="100%" fill="#fff"/>',
    ...rows.map(([, { label }], row) => text(labelWidth - 12, top + row * rowHeight + 15, label, ' text-anchor="end"')),
    ...bars,
    text(labelWidth, height - 14, `Five steps, every journal with fsync${delay}. ${rounds}`, faint),
    "</svg>\n",
  ].join("\n");
}
