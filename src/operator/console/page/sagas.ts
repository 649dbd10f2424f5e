// The first page: how things stand, what needs a person, and the list.
import type { Health } from "../../health.js";
import type { Listing } from "../../list.js";
import type { Remedy } from "../../mend.js";
import { mendMany, tell } from "./actions.js";
import { latencyChart, throughputChart } from "./charts.js";
import { type Feed, type Fields, get, go, link, messageOf, watch } from "./data.js";
import { badge, type Content, counted, h, number, span, table, toneOf } from "./dom.js";
import { shown } from "./feed.js";

const statuses = ["stuck", "stalled", "compensating", "running", "completed", "compensated", "abandoned"];
const maxAlerts = 5;

export function overview(health: Feed<Health>): Content {
  const activity = watch("activity");
  const tiles = Object.entries(health.value?.sagas ?? {}).map(([status, count]) =>
    h(`a.tile.${count > 0 ? toneOf(status) : "quiet"}`, { href: link({ status }) }, h("b", number(count)), status),
  );
  return [
    h(
      `div.summary.${health.error ? "stale" : ""}`,
      h("div.card.tiles", tiles),
      throughputChart(activity),
      latencyChart(activity),
    ),
    shown(health, alerts),
  ];
}

function alerts({ systemProblems, groups }: Health): Content {
  const troubled = groups.filter(({ status }) => status === "stuck" || status === "stalled");
  return [
    systemProblems.map((problem) => h("p.notice.bad", problem)),
    troubled
      .slice(0, maxAlerts)
      .map(({ saga, status, step, count }) =>
        h(
          `p.notice.${toneOf(status)}`,
          { "data-key": `${saga} ${status} ${step}` },
          h("span", h("b", counted(count, `${saga} saga`)), ` ${status} at `, h("b", step)),
          h("a.button", { href: link({ saga, status, step }) }, "Show"),
          status === "stuck" && h("button.primary", { onclick: () => mendMany("retry", { saga, step }) }, "Retry all…"),
        ),
      ),
    troubled.length > maxAlerts && h("p.notice.warn", `and ${counted(troubled.length - maxAlerts, "more group")}`),
  ];
}

export function sagasPage(address: Fields, health?: Health): Content {
  const { status, saga, step, ref, olderThan, after } = address;
  const filter = { status, saga, step, ref, olderThan };
  return [
    filters(address, health),
    shown(watch("sagas", { ...filter, after }), (listing) => list(listing, address, filter)),
  ];
}

function filters(address: Fields, health?: Health): Element {
  const onchange = (event: Event): void => {
    const { name, value } = event.target as HTMLInputElement;
    go({ ...address, after: "", [name]: value });
  };
  const select = (
    name: string,
    label: string,
    options: (readonly [value: string | undefined, text?: string])[],
  ): Element =>
    h(
      "select",
      { name, "aria-label": label, onchange },
      options.map(([value, text]) => h("option", { value, selected: value === (address[name] ?? "") }, text ?? value)),
    );
  const input = (name: string, label: string): Element =>
    h("input", { name, placeholder: label, "aria-label": label, value: address[name] ?? "", onchange });
  const names = new Set([...(health?.versions.map(({ saga }) => saga) ?? []), address.saga].filter(Boolean));
  const find = async (event: Event): Promise<void> => {
    event.preventDefault();
    const id = new FormData(event.target as HTMLFormElement).get("wanted") as string;
    try {
      const names = await get("find", { saga: address.saga, id });
      if (names.length === 1) go({ ...address, of: names[0], id });
      else
        tell(
          names.length === 0 ? "No saga has that id." : `Choose the saga first: ${names.join(" and ")} have that id.`,
        );
    } catch (error) {
      tell(messageOf(error));
    }
  };
  return h(
    "div.toolbar",
    select("status", "Status", [
      ["", address.ref ? "any status" : "live"],
      ...statuses.map((status) => [status] as const),
      ["all"],
    ]),
    select("saga", "Saga", [["", "every saga"], ...[...names].map((name) => [name] as const)]),
    input("step", "Step"),
    input("ref", "Ref"),
    input("olderThan", "Older than"),
    h(
      "form.end",
      { onsubmit: find },
      h("input", { name: "wanted", placeholder: "Open by id", "aria-label": "Open by id", required: true }),
    ),
  );
}

function list({ rows, total, next, groups, unserved }: Listing, address: Fields, filter: Fields): Content {
  const lines = rows.map(({ saga, id, ref, status, stalled, planned, step, since, reason }) => {
    const target = { ...address, of: saga, id };
    return h(
      "tr.linked",
      {
        "data-key": `${saga}/${id}`,
        "aria-selected": String(address.of === saga && address.id === id),
        onclick: () => go(target),
      },
      h("td", badge(stalled ? "stalled" : status)),
      h("td", saga),
      h("td.id", h("a", { href: link(target), title: id }, id), ref && h("span.muted", { title: "ref" }, ` ${ref}`)),
      h("td.id", step),
      h("td.muted", span(Date.now() - since)),
      h("td.reason", { title: reason }, reason ?? (planned && "a planned wait")),
    );
  });
  const stuck = groups.some(({ status }) => status === "stuck");
  const narrowed = Object.values(filter).some(Boolean);
  const live = { ...filter, status: filter.status === "all" ? undefined : filter.status };
  const bulk = (type: Remedy["type"], label: string, status?: string): Element =>
    h("button", { onclick: () => mendMany(type, { ...live, status }) }, label);
  return [
    h(
      "p.notice.warn",
      { hidden: unserved.length === 0 },
      `No engine answers for ${counted(unserved.length, "partition")}, so their sagas were read from the journals.`,
    ),
    rows.length > 0
      ? table(["Status", "Saga", "Id", "Step", "Age", "Reason"], lines)
      : h(
          "p.empty",
          filter.status ? "No saga matches. " : "No live saga matches. ",
          filter.status !== "all" && h("a", { href: link({ ...filter, status: "all" }) }, "Look among all"),
        ),
    h(
      "div.toolbar",
      h(
        "span.muted",
        total === undefined
          ? `${rows.length} shown${next ? ", and there are more" : ""}`
          : `${rows.length} of ${number(total)} shown`,
      ),
      address.after && h("a.button", { href: link({ ...address, after: "" }) }, "First page"),
      next && h("a.button", { href: link({ ...address, after: next }) }, "Next page"),
      h(
        "span.end",
        { "data-key": `${stuck} ${groups.length > 0}` },
        stuck && bulk("retry", "Retry matching…"),
        stuck && filter.saga && filter.step && bulk("resolve", "Resolve matching…"),
        narrowed && groups.length > 0 && bulk("cancel", "Cancel matching…", live.status),
      ),
    ),
  ];
}
