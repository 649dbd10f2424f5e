// The page of events: outboxes, who reacts to what, and one flow's timeline.
import type { OutboxHealth } from "../../event-health.js";
import type { Answers } from "../api.js";
import { flowLink, go, link } from "./address.js";
import { watch } from "./data.js";
import { badge, type Content, empty, h, type Markup, notice, section } from "./dom.js";
import { letterButtons } from "./event-letters.js";
import { shown } from "./feed.js";
import { opener } from "./filters.js";
import { clock, counted, number, span, when } from "./format.js";
import { panel } from "./panel.js";
import { payloadView } from "./payload.js";
import { revealButton, revealing } from "./reveal.js";
import { type Table, table } from "./table.js";

const maxIndent = 12;

const outboxTable: Table<OutboxHealth> = {
  name: "outboxes",
  key: ({ participant }) => participant,
  columns: [
    { title: "Participant", kind: "id", cell: ({ participant }) => participant },
    {
      title: "Backlog",
      kind: "status",
      cell: ({ rows }) =>
        rows === undefined
          ? badge("unknown")
          : rows > 0
            ? badge(`${number(rows)} unsent`, "warn")
            : badge("empty", "good"),
    },
    { title: "Oldest", cell: ({ oldestAt }) => oldestAt !== undefined && when(oldestAt) },
    {
      title: "Next",
      kind: "message",
      cell: ({ participant, rows }) =>
        rows === undefined
          ? `Nobody serves ${participant}, so nothing leaves its outbox. Start it.`
          : rows > 0 && "Its relay keeps trying. A message that can never be sent becomes a dead letter.",
    },
  ],
};

const reactionTable: Table<Answers["GET reactions"]["reactions"][number]> = {
  name: "reactions",
  key: ({ participant, on, command }) => `${participant} ${on} ${command}`,
  columns: [
    { title: "Participant", kind: "id", cell: ({ participant }) => participant },
    { title: "On", cell: ({ on, command }) => on ?? (command ? `the command ${command}` : "its own code") },
    {
      title: "Leads to",
      kind: "message",
      cell: ({ publishes, starts }) => [...publishes, ...starts.map(({ saga }) => `the saga ${saga}`)].join(", "),
    },
  ],
};

export function eventsPage(): Content {
  return [
    section(
      "Flows",
      opener("Correlation id", (typed) => go(flowLink(typed.trim()))),
      shown(watch("reactions"), ({ reactions, cycles }) => [
        cycles.map((cycle) => notice("warn", `Cycle: ${cycle}`)),
        reactions.length > 0
          ? table(reactionTable, reactions)
          : empty("No participant publishes or subscribes to events."),
      ]),
    ),
    section(
      "Outboxes",
      h("a.end", { href: link({ view: "letters" }) }, "Dead letters"),
      shown(watch("health"), ({ outboxes, eventProblems }) => [
        eventProblems.map((problem) => notice("bad", problem)),
        outboxes.length > 0 ? table(outboxTable, outboxes) : empty("No participant has an outbox."),
      ]),
    ),
  ];
}

export function flowPanel(id: string): Markup {
  const feed = watch("flow", { id, ...revealing() });
  const content = shown(feed, ({ events, letters, retrying, actions, orphans }) => [
    letters.map((letter) =>
      h(
        "p.notice.bad",
        { key: `${letter.participant} ${letter.letterId}` },
        h("span", h("b", `${letter.participant} gave up on ${letter.topic}: `), letter.message),
        letterButtons(letter),
      ),
    ),
    retrying.map(({ participant, topic }) => notice("warn", `${participant} is retrying ${topic}`)),
    actions.map(({ action, by, reason, at, letter }) =>
      notice(
        "quiet",
        clock(at),
        ` ${action} of ${letter.topic} for ${letter.participant}, by ${by}`,
        reason && `: ${reason}`,
      ),
    ),
    orphans && notice("warn", "What led to some of these events is no longer stored, or has another correlation id."),
    h("h3", `${counted(events.length, "event")}, each under its cause`),
    h(
      "ol.timeline",
      events.map(({ eventId, at, type, source, depth, data }) =>
        h(
          "li.busy",
          { key: eventId },
          h("span.when.muted", clock(at), " ", h("span", `+${span(at - (events[0]?.at ?? at))}`)),
          h("span.state", source),
          h(
            "div",
            h("span.muted", { "aria-hidden": true }, "· ".repeat(Math.min(depth, maxIndent))),
            h("b", type),
            payloadView(eventId, data),
          ),
        ),
      ),
    ),
  ]);
  return panel(`flow ${id}`, [h("span.muted", "flow "), id], revealButton(feed.value?.masked), content);
}
