import type { Feed } from "./data.js";
import { type Content, h } from "./dom.js";

/** Draws a feed's value. One that could not be renewed stays, marked as out of date. */
export function shown<Value>({ value, error }: Feed<Value>, draw: (value: Value) => Content): Content {
  return [
    h("p.notice.bad", { role: "alert", hidden: !error }, error, value && " What is shown is out of date."),
    h(`div.${error ? "stale" : ""}`, value ? draw(value) : !error && h("p.empty", "Loading…")),
  ];
}
