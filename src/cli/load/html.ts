import { escapeHtml, linePlot } from "./plot.js";
import { headline, outcomeRows, type Report, type Row, summaryRows, warnings } from "./report.js";

const style = `
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
body { max-width: 55rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.4rem; margin-bottom: 0 }
h2 { font-size: 1.1rem; margin: 2rem 0 .5rem }
h1 + p { margin-top: 0; opacity: .7 }
table { border-collapse: collapse }
th { text-align: left; font-weight: 600; padding: .1rem 2rem .1rem 0; overflow-wrap: break-word }
figure { margin: 0; overflow-x: auto }
svg { min-width: 36rem; display: block }
[role=alert] { border-left: 4px solid #d55e00; padding: .4rem .8rem; background: #d55e0022 }`;

/** One file that needs no script and no network. */
export function htmlReport(report: Report): string {
  const title = escapeHtml(headline(report));
  return `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Load: ${title}</title>
<style>${style}</style>
<h1>${title}</h1>
<p>${new Date(report.startedAt).toUTCString()}. Ids begin with ${escapeHtml(report.idPrefix)}</p>
${warnings(report)
  .map((warning) => `<p role="alert">${escapeHtml(warning)}</p>`)
  .join("\n")}
${table(summaryRows(report))}
<h2>Outcomes</h2>
${table(outcomeRows(report))}
${report.finished === 0 ? "<p>No saga ended, so there is nothing to plot.</p>" : plots(report)}
</html>
`;
}

function table(rows: readonly Row[]): string {
  const cells = rows.map(([label, value]) => `<tr><th scope="row">${escapeHtml(label)}<td>${escapeHtml(value)}`);
  return `<table>\n${cells.join("\n")}\n</table>`;
}

function plots({ timeline, curve }: Report): string {
  const throughput = linePlot({
    xLabel: "seconds",
    yLabel: "sagas ended a second",
    series: [{ name: "ended", points: timeline.map(({ atSeconds, perSecond }) => [atSeconds, perSecond]) }],
  });
  const latency = linePlot({
    xLabel: "seconds",
    yLabel: "milliseconds",
    series: (["p50", "p99", "max"] as const).map((name) => ({
      name,
      points: timeline.flatMap(({ atSeconds, latencyMs }) =>
        latencyMs ? [[atSeconds, latencyMs[name]] as const] : [],
      ),
    })),
  });
  const last = nines(curve.at(-1)?.percentile ?? 0);
  const ticks = [0, 50, 90, 99, 99.9, 99.99].map((percentile) => ({ at: nines(percentile), label: `${percentile}%` }));
  const distribution = linePlot({
    xLabel: "percentile",
    yLabel: "milliseconds",
    xTicks: ticks.filter((_, index) => (ticks[index - 1]?.at ?? -1) < last),
    series: [{ name: "latency", points: curve.map(({ percentile, latencyMs }) => [nines(percentile), latencyMs]) }],
  });
  return Object.entries({ Throughput: throughput, "Latency over time": latency, "Latency by percentile": distribution })
    .map(([title, plot]) => `<h2>${title}</h2>\n<figure>${plot}</figure>`)
    .join("\n");
}

/** Gives each further nine as much room as the last, since the tail is what matters. */
function nines(percentile: number): number {
  return Math.log10(100 / (100 - percentile));
}
