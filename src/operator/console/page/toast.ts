import type { Tone } from "../../words.js";
import { redraw } from "./data.js";
import { h, type Markup } from "./dom.js";

const goodForMs = 10_000;
let told: { readonly text: string; readonly tone: Tone } | undefined;

function dismiss(): void {
  told = undefined;
  redraw();
}

/** Bad news stays until it is dismissed. */
export function tell(text: string, tone: Tone = "bad"): void {
  const news = { text, tone };
  told = news;
  if (tone === "good") setTimeout(() => told === news && dismiss(), goodForMs);
  redraw();
}

export function toastView(): Markup {
  const toast =
    told && h(`p.toast.notice.${told.tone}`, h("span", told.text), h("button", { onclick: dismiss }, "Dismiss"));
  return h("div", { role: "status" }, toast);
}
