// A saga's steps, drawn as its definition has them.
import type { StepView } from "../../steps.js";
import { type Content, h, type Markup } from "./dom.js";
import { counted } from "./format.js";

const maxOpenItems = 4;

export function sequence(steps: readonly StepView[]): Markup {
  return h(
    "ol.sequence",
    steps.map((step) => [
      step.noReturn &&
        h("li.no-return", h("div.rule", step.pivot ? "pivot: no way back once it is done" : "point of no return")),
      h("li", node(step)),
    ]),
  );
}

function node(view: StepView): Markup {
  const { kind, name, command, state, tone, detail, present, steps } = view;
  const label = [h("b", name), h("span.state", state)];
  const attributes = {
    key: view.step || undefined,
    "data-step": view.step,
    "data-state": state,
    "aria-current": present ? "step" : undefined,
  };
  if (!steps) {
    const what = [command ?? (kind === "wait" ? `signal ${view.step}` : kind), detail].filter(Boolean).join(" · ");
    return h(`div.step.${tone}.${kind}`, { ...attributes, title: kind }, h("div.label", label), h("div.muted", what));
  }
  const inside =
    kind === "parallel"
      ? h("div.branches", steps.map(node))
      : steps[0]?.kind === "item"
        ? items(steps)
        : sequence(steps);
  return h(`div.group.${tone}`, attributes, h("div.label", label[0], h("span.muted", detail), label[1]), inside);
}

/** The server has put those that need a person first. The rest of a long list folds away. */
function items(all: readonly StepView[]): Content {
  const rest = all.slice(maxOpenItems);
  const stuck = rest.filter(({ state }) => state === "stuck").length;
  const summary = counted(rest.length, "more item") + (stuck > 0 ? `, ${stuck} of them stuck` : "");
  return [
    h("div.branches", all.slice(0, maxOpenItems).map(node)),
    rest.length > 0 && h("details", h("summary", summary), h("div.branches", rest.map(node))),
  ];
}
