// Lists whose rows stay where they are while somebody aims at one.
import { go, linkWith, noPanel } from "./address.js";
import { badge, type Content, h, type Markup } from "./dom.js";
import { number } from "./format.js";

export interface Placed<Row> {
  readonly key: string;
  readonly row: Row;
  /** It has left the list, and only keeps its place. */
  readonly gone: boolean;
}

const maxFrozenRows = 200;
const drawn = new Map<string, { readonly scope: string; readonly rows: readonly Placed<unknown>[] }>();

export const isAimedAt = (selector: string): boolean =>
  document.querySelector(`${selector}:is(:hover, :has(:focus-visible))`) !== null;

/** While the pointer or the keyboard is in the element with this `data-list`, new rows go last and none is removed. */
export function steady<Row>(list: string, rows: readonly Row[], keyOf: (row: Row) => string): Placed<Row>[] {
  const scope = linkWith(noPanel);
  const fresh = new Map(rows.map((row) => [keyOf(row), row]));
  const last = drawn.get(list);
  const frozen = last?.scope === scope && last.rows.length < maxFrozenRows && isAimedAt(`[data-list="${list}"]`);
  const before = new Map(frozen && fresh.size > 0 ? last.rows.map(({ key, row }) => [key, row as Row]) : []);
  const placed = [...new Map([...before, ...fresh])].map(([key, row]) => ({ key, row, gone: !fresh.has(key) }));
  drawn.set(list, { scope, rows: placed });
  return placed;
}

export interface Column<Row> {
  readonly title: string;
  /** Its cells' class. A `status` cell says so when its row has left the list. */
  readonly kind?: "status" | "id" | "message" | "reason" | "actions";
  cell(row: Row): Content;
}

export interface Table<Row> {
  readonly name: string;
  readonly columns: readonly Column<Row>[];
  key(row: Row): string;
  /** Where a click on the row leads. */
  href?(row: Row): string;
}

export function table<Row>({ name, columns, key, href }: Table<Row>, rows: readonly Row[]): Markup {
  const line = ({ key, row, gone }: Placed<Row>): Markup => {
    const target = href?.(row);
    const cells = columns.map(({ title, kind, cell }) =>
      h(`td.${kind ?? ""}`, { "data-title": title }, gone && kind === "status" ? badge("moved on") : cell(row)),
    );
    const classes = [target && "linked", gone && "gone", target === linkWith({}) && "selected"].filter(Boolean);
    return h(["tr", ...classes].join("."), { key, "data-key": key, onclick: target && (() => go(target)) }, cells);
  };
  const head = columns.map(({ title, kind }) => h(`th.${kind ?? ""}`, { scope: "col" }, h("span", title)));
  return h(
    `table.${name}`,
    h("thead", h("tr", head)),
    h("tbody", { "data-list": name }, steady(name, rows, key).map(line)),
  );
}

/** `field` is the part of the address that holds the page's number. */
export function pager(
  field: string,
  { rows, page, pages, total }: { rows: readonly unknown[]; page: number; pages: number; total: number },
): Markup {
  const turn = (to: number, label: string): Markup => h("a.button", { href: linkWith({ [field]: String(to) }) }, label);
  return h(
    "div.toolbar",
    h("span.muted", `${rows.length} of ${number(total)} shown`),
    page > 0 && turn(page - 1, "Previous page"),
    page + 1 < pages && turn(page + 1, "Next page"),
  );
}
