// One saga: why it is where it is, what can be done, its diagram and its timeline.
import type { Advice, SkaldCall } from "../../explanation.js";
import type { Answers } from "../api.js";
import { mendOne, sendSignal } from "./actions.js";
import { type Fields, link, sagaLink } from "./address.js";
import { button, engineButton } from "./buttons.js";
import { resume } from "./controls.js";
import { watch } from "./data.js";
import { sequence } from "./diagram.js";
import { badge, type Content, definitions, h, type Markup, toneOf } from "./dom.js";
import { eraseOne } from "./erasure.js";
import { shown } from "./feed.js";
import { clock, counted, relative, span } from "./format.js";
import { migrateButton } from "./migration.js";
import { panel } from "./panel.js";
import { payloadView } from "./payload.js";
import { revealButton, revealing } from "./reveal.js";

type Saga = Answers["GET saga"];

const maxTimeline = 200;
const hasButton = ["retry", "resolve", "signal", "resume", "cancel", "abandon", "migrate"];
const listening = { yes: "good", no: "bad", unknown: "quiet" } as const;

export function sagaPanel(name: string, id: string): Markup {
  const question = { saga: name, id, ...revealing() };
  const feed = watch("saga", question);
  const content = shown(feed, (saga) => [
    h(`p.headline.${toneOf(saga.stalled ? "stalled" : saga.status)}`, h("b", saga.headline), buttons(saga)),
    h("div.account", h("div.diagram", sequence(saga.steps)), facts(saga)),
    h("h3", "Timeline"),
    timeline(saga, question),
  ]);
  return panel(`${name}/${id}`, [h("span.muted", `${name}/`), id], revealButton(feed.value?.masked), content);
}

function buttons(saga: Saga): Markup {
  const { retry, resolve, cancel, abandon, signals } = saga.offers;
  const [pause] = saga.engine ? (saga.paused ?? []) : [];
  return h(
    "span.end",
    retry && button("Retry…", () => mendOne("retry", saga), "primary"),
    resolve.length > 0 && button("Resolve…", () => mendOne("resolve", saga)),
    signals.length > 0 && button("Signal…", () => sendSignal(saga, signals)),
    pause && button("Resume…", () => resume(pause.target)),
    cancel && button("Cancel…", () => mendOne("cancel", saga)),
    abandon && button("Abandon…", () => mendOne("abandon", saga)),
    saga.endedAt === undefined
      ? !saga.lost && migrateButton(saga)
      : engineButton(saga.erasedAt === undefined ? "Erase…" : "Erase again…", () => eraseOne(saga)),
  );
}

function facts(saga: Saga): Markup {
  const { version, ref, output, failure, lastError, holding, listeners, deadlineAt, engine, next, endedAt } = saga;
  const key = `${saga.saga}/${saga.id}`;
  return definitions({
    "Last error": lastError && [
      lastError.message,
      h("span.muted", ` · ${relative(Math.min(lastError.at, Date.now()))}`),
    ],
    "Waits for the signal": saga.offers.signals.join(", "),
    Listening:
      listeners.length > 0 &&
      listeners.map((one) => h("div", h("code", one.command), " ", badge(one.listening, listening[one.listening]))),
    Next: next && advice(next),
    Or: next?.otherwise && advice(next.otherwise),
    Failure: failure && [`${failure.code} at ${failure.step}`, payloadView(`${key} failure`, failure.data)],
    Output: payloadView(`${key} output`, output),
    Holding: holding.join(", "),
    Deadline: deadlineAt && [clock(deadlineAt), `, ${relative(deadlineAt)}`],
    Started: clock(saga.startedAt),
    Ended: endedAt && clock(endedAt),
    Erased: saga.erasedAt && clock(saga.erasedAt),
    Ref: ref && h("a", { href: link({ ref }) }, ref),
    Version: String(version),
    Engine: next && (engine ?? "none answers, so this was read from the journal, and nothing can be sent"),
  });
}

function advice({ text, command }: Advice): Content {
  return [text, command && [": ", action(command)]];
}

function action({ verb, operands: [saga = "", id = ""] }: SkaldCall): Content {
  if (verb === "show") return h("a", { href: sagaLink(saga, id) }, `${saga}/${id}`);
  return hasButton.includes(verb) ? verb : h("code", `skald ${verb}`);
}

function timeline({ timeline: all, startedAt, saga, id }: Saga, question: Fields): Content {
  const line = ({ seq, at, word, tone, step, note, payload, cut }: (typeof all)[number]): Markup => {
    const whole = () => watch("payload", { ...question, seq: String(seq) }, { once: true });
    return h(
      `li.${tone}`,
      { key: seq },
      h("span.when.muted", clock(at), " ", h("span", `+${span(at - startedAt)}`)),
      h("span.state", word),
      h("div", step && h("b", `${step} `), note, payloadView(`${saga}/${id} ${seq}`, payload, cut ? whole : undefined)),
    );
  };
  const earlier = all.slice(0, -maxTimeline);
  return [
    earlier.length > 0 &&
      h("details.earlier", h("summary", counted(earlier.length, "earlier event")), h("ol.timeline", earlier.map(line))),
    h("ol.timeline", all.slice(-maxTimeline).map(line)),
  ];
}
