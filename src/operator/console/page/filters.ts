// The bar above the list of sagas.
import { address, go, link, linkWith, sagaLink } from "./address.js";
import { get, messageOf } from "./calls.js";
import { watch } from "./data.js";
import { ask, close } from "./dialog.js";
import { h, type Markup } from "./dom.js";
import { tell } from "./toast.js";

const statuses = ["stuck", "stalled", "compensating", "running", "completed", "compensated", "abandoned", "all"];

export function filters(): Markup {
  const { ref, saga } = address();
  const loaded = watch("health").value?.versions.map((version) => version.saga) ?? [];
  return h(
    "div.toolbar",
    select("status", "Status", ref ? "any status" : "live", statuses),
    select("saga", "Saga", "every saga", [...new Set(saga ? [...loaded, saga] : loaded)]),
    input("step", "Step"),
    input("ref", "Ref"),
    input("olderThan", "Older than"),
    opener("Open by id", openById),
  );
}

function onchange({ target }: Event): void {
  const { name, value } = target as HTMLInputElement;
  go(linkWith({ after: "", page: "", [name]: value }));
}

/** Sets a field of the address. `unset` is what the list shows without it. */
export function select(name: string, label: string, unset: string, values: readonly string[]): Markup {
  const options = ["", ...values].map((value) => h("option", { key: value, value }, value || unset));
  return h("select", { name, "aria-label": label, value: address()[name] ?? "", onchange }, options);
}

function input(name: string, label: string): Markup {
  // Not as its `value`, which each refresh would put in the place of half-typed text.
  const ref = (element: HTMLInputElement | null): void => {
    if (element && element !== document.activeElement) element.value = address()[name] ?? "";
  };
  return h("input", { name, placeholder: label, "aria-label": label, ref, onchange });
}

/** A field that opens what is typed into it. */
export function opener(label: string, open: (typed: string) => Promise<void> | void): Markup {
  const onsubmit = async (event: Event): Promise<void> => {
    event.preventDefault();
    try {
      await open(new FormData(event.target as HTMLFormElement).get("wanted") as string);
    } catch (error) {
      tell(messageOf(error));
    }
  };
  return h(
    "form.end",
    { onsubmit },
    h("input", { name: "wanted", placeholder: label, "aria-label": label, required: true }),
  );
}

async function openById(id: string): Promise<void> {
  const found = await get("find", { id });
  const ofFilter = found.filter(({ saga }) => saga === address().saga);
  const [first, second] = ofFilter.length > 0 ? ofFilter : found;
  if (first && !second) return go(sagaLink(first.saga, first.id));
  if (first) {
    const links = found.map(({ saga, id }) => h("a", { href: sagaLink(saga, id), onclick: close }, `${saga}/${id}`));
    return ask("Several sagas have that id", () => ({ body: () => links }));
  }
  const ref = id.trim();
  if (ref && (await get("sagas", { ref })).rows.length > 0) return go(link({ ref }));
  tell("No saga has that id or ref.");
}
