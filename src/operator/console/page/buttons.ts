// A button is offered only while what it does can work.
import { isAnswering } from "./calls.js";
import { watch } from "./data.js";
import { type Content, h } from "./dom.js";

/** For what the console's server does by itself, in the streams. */
export function button(label: string, onclick: () => unknown, kind: "" | "primary" = ""): Content {
  return h(`button.${kind}`, { key: label, type: "button", disabled: !isAnswering(), onclick }, label);
}

export function engineButton(label: string, onclick: () => unknown, kind: "" | "primary" = ""): Content {
  return !!watch("health").value?.engines.length && button(label, onclick, kind);
}
