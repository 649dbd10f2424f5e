// The dead letters of events. They are mended in the streams, so no engine is needed.
import type { Answers } from "../api.js";
import { address, flowLink } from "./address.js";
import { button } from "./buttons.js";
import { post } from "./calls.js";
import { watch } from "./data.js";
import { ask, type Form, reasonField } from "./dialog.js";
import { badge, type Content, empty, h, section } from "./dom.js";
import { shown } from "./feed.js";
import { counted, when } from "./format.js";
import { pager, type Table, table } from "./table.js";

type Letter = Answers["GET event-letters"]["rows"][number];

const actions = {
  retry: [
    "Retry",
    "The event goes back to the participant that gave up on it, and to no other.",
    "queued for another attempt",
  ],
  discard: ["Discard", "The letter is deleted, and its event stays unhandled for good.", "discarded"],
} as const;

const letterTable: Table<Letter> = {
  name: "event-letters",
  key: ({ participant, letterId }) => `${participant} ${letterId}`,
  columns: [
    { title: "Cause", kind: "status", cell: ({ cause }) => badge(cause, "bad") },
    { title: "Event", kind: "id", cell: ({ topic, participant }) => [h("div", topic), h("div.muted", participant)] },
    {
      title: "Flow",
      kind: "id",
      cell: ({ correlationId: id }) => id && h("div", h("a", { href: flowLink(id), title: id }, id)),
    },
    { title: "When", cell: ({ at }) => when(at) },
    { title: "Message", kind: "message", cell: ({ message }) => message },
    { title: "Actions", kind: "actions", cell: letterButtons },
  ],
};

export function letterButtons(letter: Letter): Content {
  return h(
    "span.end",
    letter.retryable && button("Retry…", () => mend("retry", letter)),
    button("Discard…", () => mend("discard", letter)),
  );
}

export function eventLetters(): Content {
  const letters = watch("event-letters", { page: address().eventPage });
  const inBulk = h(
    "span.end",
    button("Retry all…", () => mend("retry")),
    button("Discard all…", () => mend("discard")),
  );
  return section(
    "Dead letters of events",
    (letters.value?.total ?? 0) > 1 && inBulk,
    shown(letters, (found) =>
      found.total > 0
        ? [table(letterTable, found.rows), pager("eventPage", found)]
        : empty("There are no dead letters of events."),
    ),
  );
}

/** Without a letter, all of them. */
function mend(action: keyof typeof actions, letter?: Letter): void {
  const [verb, meaning, done] = actions[action];
  const { participant, letterId, topic, message } = letter ?? {};
  const prepare = async (): Promise<Form> => {
    const { plan, count, leftAlone } = await post("event-plan", { action, participant, letterId });
    const notes = leftAlone.map((line) => h("p", line));
    if (count === 0) return { body: () => [h("p", letter ? "This letter is gone." : `Nothing to ${action}.`), notes] };
    return {
      submit: `${verb} ${counted(count, "letter")}`,
      body: (values) => [
        h("p.muted", meaning),
        message && h("p", message),
        notes,
        reasonField(values, action === "discard"),
      ],
      async send({ reason }) {
        const { count, gone } = await post("event-apply", { plan, reason });
        const text = `${counted(count, "dead letter")} ${done}.`;
        return gone ? { tone: "warn", text: `${text} ${gone}` } : { tone: "good", text };
      },
    };
  };
  ask(letter ? `${verb} ${topic} for ${participant}?` : `${verb} all dead letters of events?`, prepare, letterId);
}
