import type { ActorReport } from "../../../runtime/worker.js";
import { address } from "./address.js";
import { watch } from "./data.js";
import { type Content, empty, h, type Markup, notice, section } from "./dom.js";
import { shown } from "./feed.js";
import { select } from "./filters.js";
import { number } from "./format.js";

export function actorsPage(): Content {
  const content = shown(watch("actors", { idle: address().idle }), ({ trees, silent }) => [
    silent.length > 0 && notice("bad", `No answer from ${silent.join(", ")}, whose actors are missing here.`),
    h("div.actor.head", h("span", "Actor"), h("span", "Mailbox"), h("span", "Restarts"), h("span", "Counts")),
    trees.length > 0 ? h("div.tree", trees.map(actor)) : empty("No engine or participant answers."),
  ]);
  return section("Actors", select("idle", "Actors at rest", "fold those at rest", ["show all"]), content);
}

function actor({ name, mailbox, restarts, counts = {}, children }: ActorReport): Markup {
  const figure = (value: number | undefined, tone: string): Markup =>
    value === undefined ? h("span") : h(`span.${value > 0 ? `state.${tone}` : "muted"}`, number(value));
  const cells = [
    h("span.name", { title: name }, mailbox === undefined ? h("b", name) : name),
    figure(mailbox, "busy"),
    figure(restarts, "bad"),
    h(
      "span.counts",
      Object.entries(counts).map(([what, count]) => h(`span.${count > 0 ? "" : "muted"}`, `${what} ${number(count)}`)),
    ),
  ];
  if (!children) return h("div.actor", { key: name }, cells);
  // Sagas' own actors come and go by the millisecond, so they start folded.
  return h(
    "details",
    { key: name, open: name !== "sagas" },
    h("summary.actor", cells),
    h("div.children", children.map(actor)),
  );
}
