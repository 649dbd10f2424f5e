import { h } from "./dom.js";

/** Draws a feed's value. One that could not be renewed stays, marked as out of date. */
export function shown({ value, error }, draw) {
  return [
    h("p.notice.bad", { role: "alert", hidden: !error }, error, value && " What is shown is out of date."),
    h(`div.${error ? "stale" : ""}`, value ? draw(value) : !error && h("p.empty", "Loading…")),
  ];
}
