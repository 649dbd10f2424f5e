// The list of sagas.
import type { Listed } from "../../../persistence/selection.js";
import type { Remedy } from "../../mend.js";
import type { Answers } from "../api.js";
import { address, type Fields, link, linkWith, sagaLink } from "./address.js";
import { mendMany } from "./bulk.js";
import { engineButton } from "./buttons.js";
import { watch } from "./data.js";
import { badge, type Content, empty, h, notice } from "./dom.js";
import { eraseRef } from "./erasure.js";
import { shown } from "./feed.js";
import { filters } from "./filters.js";
import { counted, number, when } from "./format.js";
import { migrateButton } from "./migration.js";
import { type Table, table } from "./table.js";

const sagaTable: Table<Listed> = {
  name: "sagas",
  key: ({ saga, id }) => `${saga}/${id}`,
  href: ({ saga, id }) => sagaLink(saga, id),
  columns: [
    { title: "Status", kind: "status", cell: ({ status, stalled }) => badge(stalled ? "stalled" : status) },
    {
      title: "Saga",
      kind: "id",
      cell: ({ saga, id, ref }) => [
        h("div", h("a", { href: sagaLink(saga, id), title: id }, id)),
        h("div.muted", { title: ref }, saga, ref && [" · ", h("span.ref", ref)]),
      ],
    },
    { title: "Step", kind: "id", cell: ({ step }) => h("div", { title: step }, step) },
    { title: "Since", cell: ({ since }) => when(since) },
    {
      title: "Reason",
      kind: "reason",
      cell: ({ reason, planned }) => h("div", { title: reason }, reason ?? (planned && "a planned wait")),
    },
  ],
};

export function sagasPage(): Content {
  const { status, saga, step, ref, olderThan, after } = address();
  const filter = { status, saga, step, ref, olderThan };
  return h(
    "section.card",
    { "aria-label": "Sagas" },
    filters(),
    shown(watch("sagas", { ...filter, after }), (listing) => list(listing, filter)),
  );
}

function list(listing: Answers["GET sagas"], filter: Fields): Content {
  const { rows, recent, total, next, first, unserved, losses } = listing;
  const count = total === undefined ? `shown${next ? ", and there are more" : ""}` : `of ${number(total)} shown`;
  const amongAll = filter.status !== "all" && h("a", { href: link({ ...filter, status: "all" }) }, "Look among all");
  const none = filter.status || filter.ref ? "No saga matches. " : "No live saga matches. ";
  return [
    unserved.length > 0 &&
      notice(
        "warn",
        `No engine answers for ${counted(unserved.length, "partition")}, so their sagas were read from the journals.`,
      ),
    losses.length > 0 &&
      notice("bad", "Sagas may be missing here. ", h("a", { href: link({ view: "audit" }) }, "See why")),
    h(
      "div.toolbar.count",
      recent.length > 0
        ? h("span.muted", "No saga is live. These ended last. ", amongAll)
        : h("span.muted", `${rows.length} ${count}`),
      !first && h("a.button", { href: linkWith({ after: "" }) }, "First page"),
      next && h("a.button", { href: linkWith({ after: next }) }, "Next page"),
      bulkButtons(listing, filter),
    ),
    rows.length + recent.length > 0 ? table(sagaTable, [...rows, ...recent]) : empty(none, amongAll),
  ];
}

function bulkButtons({ groups, rows }: Answers["GET sagas"], filter: Fields): Content {
  const { saga, ref } = filter;
  const stuck = groups.some(({ status }) => status === "stuck");
  const narrowed = Object.values(filter).some(Boolean);
  const bulk = (type: Remedy["type"], label: string, status?: string): Content =>
    engineButton(label, () => mendMany(type, { ...filter, status }));
  return h(
    "span.end",
    rows.some(({ lost }) => lost) && bulk("abandon", "Abandon matching…"),
    stuck && bulk("retry", "Retry matching…"),
    stuck && !!saga && !!filter.step && bulk("resolve", "Resolve matching…"),
    narrowed &&
      groups.length > 0 &&
      bulk("cancel", "Cancel matching…", filter.status === "all" ? undefined : filter.status),
    !ref && migrateButton({ saga: saga || undefined }),
    !!ref && rows.length > 0 && engineButton("Erase this ref…", () => eraseRef(ref, saga || undefined)),
  );
}
