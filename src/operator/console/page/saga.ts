// One saga: why it is where it is, its diagram and its timeline.
import type { Explanation } from "../../explanation.js";
import type { Remedy } from "../../mend.js";
import type { StepView } from "../../steps.js";
import type { Answers } from "../api.js";
import { mendOne } from "./actions.js";
import { type Fields, link, watch } from "./data.js";
import { badge, type Content, counted, h, span, toneOf } from "./dom.js";
import { shown } from "./feed.js";

const maxOpenItems = 4;
const maxTimeline = 200;

export function sagaPanel(address: Fields): Element {
  const { of, id } = address;
  return h(
    "aside.card",
    { "data-key": `${of}/${id}`, "aria-label": "Saga" },
    h(
      "div.toolbar",
      h("h2", h("span.muted", `${of}/`), id),
      h("a.button.end", { href: link({ ...address, of: "", id: "" }) }, "Close"),
    ),
    shown(watch("saga", { saga: of, id }), (saga) => [
      h(`p.headline.${toneOf(saga.stalled ? "stalled" : saga.status)}`, h("b", saga.headline), buttons(saga)),
      h("div.account", h("div.diagram", sequence(saga.steps)), facts(saga)),
      h("h3", "Timeline"),
      timeline(saga),
    ]),
  );
}

function buttons(saga: Explanation): Element {
  const { status, held, lost, version, committed, failure, endedAt, stuckSteps } = saga;
  const button = (type: Remedy["type"], label: string): Element =>
    h(`button.${type === "retry" ? "primary" : ""}`, { "data-key": type, onclick: () => mendOne(type, saga) }, label);
  return h(
    "span.end",
    !held && [
      status === "stuck" && version > 0 && button("retry", "Retry…"),
      !lost && stuckSteps.length > 0 && button("resolve", "Resolve…"),
      !lost && !committed && !failure && !endedAt && button("cancel", "Cancel…"),
      lost && button("abandon", "Abandon…"),
    ],
  );
}

const listening = { yes: "good", no: "bad", unknown: "quiet" } as const;

function facts({
  version,
  ref,
  output,
  failure,
  lastError,
  holding,
  listeners,
  deadlineAt,
  engine,
  next,
}: Explanation): Element {
  const rows: Record<string, Content> = {
    "Last error": lastError && [lastError.message, h("span.muted", ` · ${span(Date.now() - lastError.at)} ago`)],
    Listening:
      listeners.length > 0 &&
      listeners.map((one) => h("div", h("code", one.command), " ", badge(one.listening, listening[one.listening]))),
    Next: next && [
      next.text,
      next.command && ` ${next.command.verb === "signal" ? "use skald signal" : next.command.verb}`,
    ],
    Failure: failure && [`${failure.code} at ${failure.step} `, h("code", JSON.stringify(failure.data))],
    Output: output !== undefined && h("code", JSON.stringify(output)),
    Holding: holding.join(", "),
    Deadline: deadlineAt && `in ${span(deadlineAt - Date.now())}`,
    Ref: ref && h("a", { href: link({ ref }) }, ref),
    Version: String(version),
    Engine: next && (engine ?? "none answers, so this was read from the journal"),
  };
  return h(
    "dl",
    Object.entries(rows).map(([label, value]) => value && [h("dt", label), h("dd", value)]),
  );
}

function sequence(steps: readonly StepView[]): Element {
  return h(
    "ol.sequence",
    steps.map((step) => [
      step.noReturn &&
        h(
          "li.no-return",
          h("div.rule", step.kind === "pivot" ? "pivot: no way back once it is done" : "point of no return"),
        ),
      h("li", node(step)),
    ]),
  );
}

function node(view: StepView): Element {
  const { kind, name, command, state, tone, detail, present, steps } = view;
  const label = [h("b", name), h("span.state", state)];
  const attributes = { "data-step": view.step, "data-state": state, "aria-current": present && "step" };
  if (!steps) {
    const what = [command ?? (kind === "wait" ? "signal" : kind), detail].filter(Boolean).join(" · ");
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

/** Those that need a person come first, and the rest of a long list folds away. */
function items(all: readonly StepView[]): Content {
  const order = ["bad", "busy", "warn", "good", "quiet"];
  const sorted =
    all.length > maxOpenItems ? all.toSorted((a, b) => order.indexOf(a.tone) - order.indexOf(b.tone)) : all;
  const rest = sorted.slice(maxOpenItems);
  return [
    h("div.branches", sorted.slice(0, maxOpenItems).map(node)),
    rest.length > 0 && h("details", h("summary", counted(rest.length, "more item")), h("div.branches", rest.map(node))),
  ];
}

function timeline({ timeline: all, startedAt }: Answers["GET saga"]): Content {
  const line = ({ at, word, tone, step, note, payload }: (typeof all)[number]): Element =>
    h(
      `li.${tone}`,
      h("time.muted", { title: new Date(at).toISOString() }, `+${span(at - startedAt)}`),
      h("span.state", word),
      h(
        "div",
        step && h("b", `${step} `),
        note,
        payload && payload !== "{}" && h("details", h("summary", h("code", payload)), h("pre", payload)),
      ),
    );
  const earlier = all.slice(0, -maxTimeline);
  return [
    earlier.length > 0 &&
      h("details.earlier", h("summary", counted(earlier.length, "earlier event")), h("ol.timeline", earlier.map(line))),
    h("ol.timeline", all.slice(-maxTimeline).map(line)),
  ];
}
