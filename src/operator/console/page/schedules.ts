// The page of schedules: what each has started and skipped.
import type { ScheduleView } from "../../schedules.js";
import type { Tone } from "../../words.js";
import { sagaLink } from "./address.js";
import { engineButton } from "./buttons.js";
import { post } from "./calls.js";
import { watch } from "./data.js";
import { ask, reasonField } from "./dialog.js";
import { badge, type Content, empty, h, section } from "./dom.js";
import { shown } from "./feed.js";
import { clock } from "./format.js";
import { type Table, table } from "./table.js";
import { choice } from "./verdict.js";

const tones: Record<ScheduleView["state"], Tone> = {
  active: "good",
  paused: "warn",
  waiting: "warn",
  overdue: "bad",
  retired: "quiet",
};

const scheduleTable: Table<ScheduleView> = {
  name: "schedules",
  key: ({ name }) => name,
  columns: [
    { title: "State", kind: "status", cell: ({ state, problem }) => badge(state, problem ? "bad" : tones[state]) },
    {
      title: "Schedule",
      kind: "id",
      cell: ({ name, saga }) => [h("div", h("b", name)), h("div.muted", `starts ${saga}`)],
    },
    { title: "When", cell: ({ cron, timeZone }) => [h("div", h("code", cron)), h("div.muted", timeZone)] },
    { title: "Ticks", kind: "message", cell: ticks },
    {
      title: "Actions",
      kind: "actions",
      cell: (schedule) =>
        h(
          "span.end",
          schedule.state !== "retired" && [
            engineButton("Trigger…", () => trigger(schedule)),
            engineButton(schedule.paused ? "Resume…" : "Pause…", () => setPaused(schedule.name, !schedule.paused)),
          ],
        ),
    },
  ],
};

export function schedulesPage(): Content {
  const content = shown(watch("schedules"), (all) =>
    all.length > 0 ? table(scheduleTable, all) : empty("No engine has declared a schedule."),
  );
  return section("Schedules", undefined, content);
}

function ticks({ headline, problem, started, skipped }: ScheduleView): Content {
  const runs = started.map(({ saga, id, at, by, reason }) =>
    h(
      "p",
      { key: id },
      clock(at),
      " ",
      h("a", { href: sagaLink(saga, id) }, id),
      by && `, by ${by}`,
      reason && `: ${reason}`,
    ),
  );
  const skips = skipped.map(({ text }) => h("p.muted", text));
  return [
    h("div", headline),
    problem !== headline && h("div.state.bad", problem),
    runs.length + skips.length > 0 && h("details", h("summary", "Latest ticks"), runs, skips),
  ];
}

function setPaused(name: string, paused: boolean): void {
  const title = `${paused ? "Pause" : "Resume"} ${name}`;
  const meaning = paused
    ? "Its ticks are skipped until it is resumed. The sagas that it has started go on."
    : "It goes on with its next tick. Those of the pause stay skipped.";
  ask(`${title}?`, () => ({
    submit: title,
    body: (values) => [h("p.muted", meaning), paused && reasonField(values)],
    async send({ reason }) {
      await post("schedule-pause", { name, paused, reason });
      return { tone: "good", text: `The schedule ${name} is ${paused ? "paused" : "resumed"}.` };
    },
  }));
}

function trigger({ name, saga, skipped }: ScheduleView): void {
  const skippedTicks = [...new Set(skipped.flatMap(({ from, to }) => [to, from]))].map((at) =>
    new Date(at).toISOString(),
  );
  const overlaps = ["refuse", "start all the same"];
  ask(`Trigger ${name}?`, () => ({
    submit: `Start one ${saga} saga`,
    body: (values) => [
      h("p.muted", "One saga is started at once, even if the schedule is paused."),
      choice("For the tick of", "tick", ["now", ...skippedTicks], values.tick ?? "now"),
      choice("If its last saga has not ended", "overlap", overlaps, values.overlap ?? "refuse"),
      reasonField(values),
    ],
    async send({ tick = "now", overlap, reason }, requestId) {
      const request = { name, reason, requestId, overlap: overlap === overlaps[1] };
      const { id, created } = await post("trigger", {
        ...request,
        tick: tick === "now" ? undefined : Date.parse(tick),
      });
      return { tone: "good", text: `${saga}/${id} ${created ? "has started" : "had been started already"}.` };
    },
  }));
}
