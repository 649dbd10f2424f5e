import prettyMs from "pretty-ms";
import { isoOf } from "../../core/instant.js";
import type { ScheduleView } from "../../operator/schedules.js";
import { relative } from "../../operator/words.js";
import type { ConnectionFlags } from "../connection.js";
import { printable } from "./output.js";
import { columns, commandLine, paint } from "./screen.js";

const maxRunsShown = 5;

export function schedulesText(views: readonly ScheduleView[]): string {
  if (views.length === 0) return "No engine has declared a schedule in this namespace.";
  const now = Date.now();
  const rows = views.map(({ name, saga, cron, timeZone, started: [last], headline }) =>
    [name, saga, cron, timeZone, last ? relative(Math.min(last.at, now), now) : "never", headline].map(printable),
  );
  const skips = views.flatMap(({ name, skipped: [skip] }) =>
    skip ? [paint(printable(`${name}: ${skip.text}`), "warn")] : [],
  );
  const table = columns(rows, ["SCHEDULE", "SAGA", "CRON", "ZONE", "LAST START", "STATE"]);
  return [...table, ...(skips.length > 0 ? ["", ...skips] : [])].join("\n");
}

export function scheduleText(view: ScheduleView, flags: ConnectionFlags): string {
  const { name, saga, cron, timeZone, missed, overlap, graceMs, started, skipped } = view;
  const runs = started
    .slice(0, maxRunsShown)
    .map(
      ({ saga, id, by, reason }) => `${saga}/${id}${by ? `, triggered by ${by}` : ""}${reason ? `: ${reason}` : ""}`,
    );
  const titled = (title: string, lines: string[]): string[][] =>
    lines.map((line, index) => [index === 0 ? title : "", printable(line)]);
  const call = (action: string, ...more: string[]): string =>
    commandLine({ verb: `schedules ${action}`, operands: [name], flags: more }, flags);
  const owed = skipped.find(({ to }) => !started.some(({ tick }) => tick === to));
  const facts = [
    ...titled("Starts", [`${saga} at "${cron}" in ${timeZone}`]),
    ...titled("Rules", [`missed: ${missed}, overlap: ${overlap}, grace: ${prettyMs(graceMs)}`]),
    ...titled("Started", runs),
    ...titled(
      "Skipped",
      skipped.map(({ text }) => text),
    ),
    ...titled("To make up", owed ? [call("trigger", "--tick", isoOf(owed.to))] : []),
    ...titled("To go on", view.state === "paused" ? [call("resume")] : []),
  ];
  return [`${name}   ${printable(view.headline)}`, "", ...columns(facts)].join("\n");
}
