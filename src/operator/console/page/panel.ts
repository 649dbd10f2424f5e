// The panel beside a list. It takes the keyboard's focus when it opens, and gives it back.
import { go, linkWith, noPanel } from "./address.js";
import { type Content, h, type Markup } from "./dom.js";

/** The address at which the panel was opened, which is that of the link that did so. */
let openedAt = "";

function takeFocus(heading: HTMLElement | null): void {
  if (!heading) return;
  openedAt = linkWith({});
  heading.focus();
}

export function panel(key: string, title: Content, tools: Content, content: Content): Markup {
  return h(
    "aside.card",
    { key, "aria-labelledby": "panel-title" },
    h(
      "div.toolbar",
      h("h2", { id: "panel-title", tabindex: -1, ref: takeFocus }, title),
      tools,
      h("a.button.end", { href: linkWith(noPanel) }, "Close"),
    ),
    content,
  );
}

/** Its listeners must come after the one that redraws the page, since a narrow page hides the list behind the panel. */
export function closePanelsByKeyboard(): void {
  addEventListener("keydown", ({ key }) => {
    // A dialog that was closed stays in the page until its `close` event, which comes late.
    if (key === "Escape" && document.querySelector("aside") && !document.querySelector("dialog[open]"))
      go(linkWith(noPanel));
  });
  addEventListener("hashchange", () => {
    if (!openedAt || document.querySelector("aside")) return;
    document.querySelector<HTMLElement>(`main a[href="${CSS.escape(openedAt)}"]`)?.focus();
    openedAt = "";
  });
}
