// The top of the first page: how things stand, and what needs a person.
import type { Health } from "../../health.js";
import { link } from "./address.js";
import { mendMany } from "./bulk.js";
import { engineButton } from "./buttons.js";
import { latencyChart, throughputChart } from "./charts.js";
import { problemOf, watch } from "./data.js";
import { type Content, h, notice, toneOf } from "./dom.js";
import { shown } from "./feed.js";
import { counted, number, relative } from "./format.js";
import { steady } from "./table.js";

const maxAlerts = 5;

export function overview(): Content {
  const health = watch("health");
  const activity = watch("activity");
  const tiles = Object.entries(health.value?.sagas ?? {}).map(([status, count]) =>
    h(`a.tile.${count > 0 ? toneOf(status) : "quiet"}`, { href: link({ status }) }, h("b", number(count)), status),
  );
  return [
    h(
      `div.summary.${problemOf(health) ? "stale" : ""}`,
      h("div.card.tiles", tiles),
      throughputChart(activity),
      latencyChart(activity),
    ),
    shown(health, alerts),
  ];
}

function alerts({ systemProblems, groups, paused }: Health): Content {
  const troubled = groups.filter(({ status }) => status === "stuck" || status === "stalled");
  const placed = steady(
    "alerts",
    troubled.slice(0, maxAlerts),
    ({ saga, status, step }) => `${saga} ${status} ${step}`,
  );
  const lines = placed.map(({ key, gone, row: { saga, status, step, count } }) =>
    h(
      `p.notice.${gone ? "quiet" : toneOf(status)}`,
      { key },
      h("span", h("b", counted(gone ? 0 : count, `${saga} saga`)), ` ${status} at `, h("b", step)),
      h("a.button", { href: link({ saga, status, step }) }, "Show"),
      status === "stuck" && engineButton("Retry all…", () => mendMany("retry", { saga, step }), "primary"),
    ),
  );
  return [
    h("div", { "data-list": "alerts" }, lines),
    troubled.length > maxAlerts && notice("warn", `and ${counted(troubled.length - maxAlerts, "more group")}`),
    systemProblems.map((problem) => notice("bad", problem)),
    paused.map(({ target, from }) =>
      notice("warn", h("a", { href: link({ view: "controls" }) }, target), ` was paused ${relative(from)}`),
    ),
  ];
}
