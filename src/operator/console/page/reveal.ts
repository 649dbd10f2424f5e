// Sensitive fields are shown for one panel at a time. That is not in the address, so no link or reload reveals them.
import type { Fields } from "./address.js";
import { redraw } from "./data.js";
import { type Content, h } from "./dom.js";

let revealed = false;

/** To add to the questions of the open panel. */
export const revealing = (): Fields => (revealed ? { reveal: "1" } : {});

export function revealButton(masked: boolean | undefined): Content {
  const onclick = (): void => {
    revealed = !revealed;
    redraw();
  };
  return (masked || revealed) && h("button", { onclick }, `${revealed ? "Hide" : "Show"} sensitive fields`);
}

/** Its listener must come before the one that redraws the page. */
export function hideOnLeaving(): void {
  addEventListener("hashchange", () => {
    revealed = false;
  });
}
