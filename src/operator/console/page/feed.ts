import { type Feed, problemOf } from "./data.js";
import { type Content, empty, h } from "./dom.js";
import { clock } from "./format.js";

/** Draws a feed's value. One that could not be renewed stays, marked as out of date. */
export function shown<Value>(feed: Feed<Value>, draw: (value: Value) => Content): Content {
  const { value, at } = feed;
  const problem = problemOf(feed);
  const age = at !== undefined && [" What is shown is out of date. It is from ", clock(at), "."];
  return [
    problem && h("p.notice.bad", { role: "alert" }, h("span", problem, age)),
    h(`div.${problem ? "stale" : ""}`, value === undefined ? !problem && empty("Loading…") : draw(value)),
  ];
}
