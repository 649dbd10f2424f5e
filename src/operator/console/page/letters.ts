import type { ListedLetter } from "../../letters.js";
import { mendOne, tell } from "./actions.js";
import { type Fields, get, go, link, messageOf, watch } from "./data.js";
import { badge, type Content, counted, h, number, span, table } from "./dom.js";
import { shown } from "./feed.js";

export function lettersPage(address: Fields): Content {
  const { open, page = "0" } = address;
  const onchange = ({ target }: Event): void => go({ ...address, page: "", open: (target as HTMLSelectElement).value });
  const options = [
    h("option", { value: "", selected: !open }, "open and closed"),
    h("option", { value: "1", selected: !!open }, "open"),
  ];
  return [
    h(
      "div.toolbar",
      h("select", { "aria-label": "State", onchange }, options),
      h("span.muted", "A letter is closed once its saga has ended."),
    ),
    shown(watch("letters", { open, page }), ({ letters, from, total, ofEvents }) => {
      const turn = (by: number, label: string): Element =>
        h("a.button", { href: link({ ...address, page: String(Number(page) + by) }) }, label);
      return [
        h(
          "p.notice.bad",
          { hidden: ofEvents === 0 },
          `Not listed here: ${counted(ofEvents, "dead letter")} of events. See skald dead-letters.`,
        ),
        letters.length > 0
          ? table(
              ["State", "Saga", "Id", "Step", "Cause", "Age", "Message", ""],
              letters.map((letter) => row(letter, address)),
            )
          : h("p.empty", "There are no dead letters of sagas here."),
        h(
          "div.toolbar",
          h("span.muted", `${letters.length} of ${number(total)} shown`),
          from > 0 && turn(-1, "Previous page"),
          from + letters.length < total && turn(1, "Next page"),
        ),
      ];
    }),
  ];
}

function row(
  { letterId, state, needsOperator, saga, id, step, cause, at, message }: ListedLetter,
  address: Fields,
): Element {
  const act = (type: "retry" | "resolve"): Promise<void> =>
    get("saga", { saga, id }).then(
      (present) => mendOne(type, present, step),
      (error) => tell(messageOf(error)),
    );
  return h(
    "tr",
    { "data-key": letterId },
    h("td", badge(state, needsOperator ? "bad" : state === "open" ? "warn" : "quiet")),
    h("td", saga),
    h("td.id", h("a", { href: link({ ...address, of: saga, id }), title: id }, id)),
    h("td.id", step),
    h("td", cause),
    h("td.muted", span(Date.now() - at)),
    h("td.reason", { title: message }, message),
    h(
      "td",
      needsOperator &&
        cause !== "lateEffect" &&
        h(
          "span.end",
          h("button", { onclick: () => act("retry") }, "Retry…"),
          h("button", { onclick: () => act("resolve") }, "Resolve…"),
        ),
    ),
  );
}
