import type { Health } from "../../health.js";
import { actorsPage } from "./actors.js";
import { type Feed, type Fields, keepDrawing, link, params, watch } from "./data.js";
import { badge, type Content, counted, h, patch } from "./dom.js";
import { lettersPage } from "./letters.js";
import { sagaPanel } from "./saga.js";
import { overview, sagasPage } from "./sagas.js";

type View = "" | "letters" | "actors";

const pages: Record<View, readonly [title: string, draw: (address: Fields, health?: Health) => Content]> = {
  "": ["Sagas", sagasPage],
  letters: ["Dead letters", lettersPage],
  actors: ["Actors", actorsPage],
};

function header(view: View, { value, error }: Feed<Health>): Element {
  const tabs = Object.entries(pages).map(([name, [title]]) =>
    h("a", { href: link({ view: name }), "aria-current": name === view && "page" }, title),
  );
  const verdict = error
    ? badge("no answer", "bad")
    : value && (value.healthy ? badge("healthy", "good") : badge("unhealthy", "bad"));
  return h(
    "header",
    h("h1", h("img", { src: "icon.svg", alt: "" }), "Skald"),
    h("nav", tabs),
    h("span.muted", value && `namespace ${value.namespace} · ${counted(value.engines.length, "engine")}`),
    h("span", { title: error ?? value?.problems.join("\n") }, verdict),
  );
}

keepDrawing(() => {
  const address = params();
  const view = address.view && Object.hasOwn(pages, address.view) ? (address.view as View) : "";
  const health = watch("health");
  const page = h(
    "div",
    { id: "page" },
    header(view, health),
    h(
      "main",
      h("div.overview", view === "" && overview(health)),
      h(
        `div.columns.${address.id ? "split" : ""}`,
        h("section.card", { "data-key": view }, pages[view][1](address, health.value)),
        address.id && sagaPanel(address),
      ),
    ),
  );
  patch(document.getElementById("page") as Element, page);
});
