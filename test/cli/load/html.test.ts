import { expect, test } from "vitest";
import { htmlReport } from "../../../src/cli/load/html.js";
import { runLoad } from "../../../src/cli/load/loop.js";
import { linePlot } from "../../../src/cli/load/plot.js";

async function pageFor(count, result) {
  const plan = { concurrency: 1, count };
  const tally = { accepted: count, stuck: 0, unaccounted: 0, unaccountedIds: [], errors: {} };
  const measurement = await runLoad(plan, async () => result);
  return htmlReport({ saga: "a", target: "private", plan, idPrefix: "x", startedAt: 0, ...tally, ...measurement });
}

test.each([1, 2, 20_000])("a report of %i sagas has three plots with no hole in their numbers", async (count) => {
  const page = await pageFor(count, { kind: "completed", finished: true });
  expect(page.match(/<svg/g)).toHaveLength(3);
  expect(page).not.toMatch(/NaN|Infinity|undefined|points=""/);
});

test("a participant's code stays text", async () => {
  const page = await pageFor(1, { kind: "<img src=x>", finished: false });
  expect(page).toContain("&#60;img src=x&#62;");
  expect(page).toContain("nothing to plot");
});

test("a plot's points lie where its axes say", () => {
  const svg = linePlot({
    xLabel: "s",
    yLabel: "ms",
    series: [
      {
        name: "a",
        points: [
          [10, 1500],
          [5, 3000],
        ],
      },
    ],
  });
  const [, x] = /<text x="([\d.]+)"[^>]*>10</.exec(svg);
  const [, labelY] = /y="([\d.]+)"[^>]*>1,500</.exec(svg);
  expect(svg).toContain(`points="${x},${labelY - 4} `);
});
