import { actorsPage } from "./actors.js";
import { address, link } from "./address.js";
import { auditPage } from "./audit.js";
import { controlsPage } from "./controls.js";
import { keepDrawing, problemOf, watch } from "./data.js";
import { dialogView } from "./dialog.js";
import { badge, type Content, h, type Markup } from "./dom.js";
import { eventsPage, flowPanel } from "./events.js";
import { counted } from "./format.js";
import { lettersPage } from "./letters.js";
import { overview } from "./overview.js";
import { closePanelsByKeyboard } from "./panel.js";
import { render } from "./preact.js";
import { hideOnLeaving } from "./reveal.js";
import { sagaPanel } from "./saga.js";
import { sagasPage } from "./sagas.js";
import { schedulesPage } from "./schedules.js";
import { isAimedAt } from "./table.js";
import { toastView } from "./toast.js";

const pages = {
  "": ["Sagas", sagasPage],
  letters: ["Dead letters", lettersPage],
  events: ["Events", eventsPage],
  controls: ["Flow control", controlsPage],
  schedules: ["Schedules", schedulesPage],
  audit: ["Audit", auditPage],
  actors: ["Actors", actorsPage],
} as const satisfies Record<string, readonly [title: string, draw: () => Content]>;

type View = keyof typeof pages;

function header(view: View): Markup {
  const health = watch("health");
  const { value } = health;
  const problem = problemOf(health);
  const tabs = Object.entries(pages).map(([name, [title]]) =>
    h("a", { href: link({ view: name }), "aria-current": name === view ? "page" : undefined }, title),
  );
  const verdict = problem
    ? badge("no answer", "bad")
    : value && (value.healthy ? badge("healthy", "good") : badge("unhealthy", "bad"));
  return h(
    "header",
    h("h1", h("img", { src: "icon.svg", alt: "" }), "Skald"),
    h("nav", tabs),
    h("span.muted", value && `namespace ${value.namespace} · ${counted(value.engines.length, "engine")}`),
    h("span", { role: "status", title: problem ?? value?.problems.join("\n") }, verdict),
  );
}

/** An alert that comes or goes would move the whole list below it, so the alerts keep their room meanwhile. */
function keepRoomWhileAiming(): void {
  const above = document.querySelector<HTMLElement>(".overview");
  if (!above) return;
  above.style.height = isAimedAt('[data-list="sagas"]') ? `${above.getBoundingClientRect().height}px` : "";
}

hideOnLeaving();
keepDrawing(() => {
  const { view: wanted = "", of = "", id, flow } = address();
  const view = Object.hasOwn(pages, wanted) ? (wanted as View) : "";
  const panel = id ? sagaPanel(of, id) : flow && flowPanel(flow);
  keepRoomWhileAiming();
  const main = h(
    `main.${panel ? "split" : ""}`,
    view === "" && h("div.overview", overview()),
    h("div.columns", h("div.sections", { key: view }, pages[view][1]()), panel),
  );
  render([header(view), main, toastView(), dialogView()], document.getElementById("page") as HTMLElement);
});
closePanelsByKeyboard();
