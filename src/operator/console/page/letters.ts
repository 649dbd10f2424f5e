// The page of dead letters, and those of sagas on it.
import type { Answers } from "../api.js";
import { mendOne } from "./actions.js";
import { address, sagaLink } from "./address.js";
import { engineButton } from "./buttons.js";
import { post } from "./calls.js";
import { watch } from "./data.js";
import { ask, type Form, reasonField } from "./dialog.js";
import { badge, type Content, empty, h, section } from "./dom.js";
import { eventLetters } from "./event-letters.js";
import { shown } from "./feed.js";
import { select } from "./filters.js";
import { counted, when } from "./format.js";
import { pager, type Table, table } from "./table.js";

type Letter = Answers["GET letters"]["rows"][number];

const letterTable: Table<Letter> = {
  name: "letters",
  key: ({ letterId }) => letterId,
  columns: [
    {
      title: "State",
      kind: "status",
      cell: ({ state, needsOperator }) => badge(state, needsOperator ? "bad" : state === "open" ? "warn" : "quiet"),
    },
    {
      title: "Saga",
      kind: "id",
      cell: ({ saga, id, cause }) => [
        h("div", cause === "databaseRestored" ? id : h("a", { href: sagaLink(saga, id), title: id }, id)),
        h("div.muted", saga),
      ],
    },
    { title: "Step", kind: "id", cell: ({ step, cause }) => [h("div", { title: step }, step), h("div.muted", cause)] },
    { title: "When", cell: ({ at }) => when(at) },
    { title: "Message", kind: "message", cell: ({ message }) => message },
    {
      title: "Actions",
      kind: "actions",
      cell: (letter) =>
        h(
          "span.end",
          letter.offers.retry && engineButton("Retry…", () => mendOne("retry", letter, letter.step)),
          letter.offers.resolve && engineButton("Resolve…", () => mendOne("resolve", letter, letter.step)),
          letter.offers.abandon && engineButton("Abandon…", () => mendOne("abandon", letter)),
          letter.offers.close && engineButton("Close…", () => closeLetter(letter)),
        ),
    },
  ],
};

export function lettersPage(): Content {
  const { open, page } = address();
  const letters = watch("letters", { open, page });
  const count = watch("event-letters", { page: address().eventPage }).value?.total ?? 0;
  const toEvents = (): void => document.querySelector("table.event-letters")?.scrollIntoView();
  const tools = [
    select("open", "State", "open and closed", ["open"]),
    h("span.muted", "A letter is closed once its saga has ended."),
    count > 0 && h("button.end", { onclick: toEvents }, `${counted(count, "letter")} of events, below`),
  ];
  const none = `There are no ${open ? "open " : ""}dead letters of sagas.`;
  return [
    section(
      "Dead letters of sagas",
      tools,
      shown(letters, (found) =>
        found.total > 0 ? [table(letterTable, found.rows), pager("page", found)] : empty(none),
      ),
    ),
    eventLetters(),
  ];
}

function closeLetter({ saga, id, step, message }: Letter): void {
  const form = (): Form => ({
    submit: "Close the letter",
    body: (values) => [
      h("p", message),
      h("p.muted", "Closing it changes nothing else, so see to what it reports first."),
      reasonField(values, true),
    ],
    async send({ reason }) {
      const { closed } = await post("close", { saga, id, step: step || undefined, reason });
      return { tone: "good", text: `${counted(closed, "letter")} closed.` };
    },
  });
  ask(`Close the letter of ${saga}/${id}?`, form, step);
}
