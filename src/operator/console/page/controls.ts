// The page of what holds sagas back on purpose: pauses and queues.
import type { PausedTarget } from "../../flow.js";
import type { QueueView } from "../../queues.js";
import { sagaLink } from "./address.js";
import { engineButton } from "./buttons.js";
import { get, post } from "./calls.js";
import { watch } from "./data.js";
import { ask, type Outcome, reasonField } from "./dialog.js";
import { badge, type Content, empty, h, section } from "./dom.js";
import { shown } from "./feed.js";
import { counted, when } from "./format.js";
import { type Table, table } from "./table.js";

const pauseTable: Table<PausedTarget> = {
  name: "pauses",
  key: ({ target }) => target,
  columns: [
    { title: "State", kind: "status", cell: () => badge("paused", "warn") },
    { title: "Saga or command", kind: "id", cell: ({ target }) => h("div", target) },
    { title: "Since", cell: ({ from }) => when(from) },
    { title: "Who and why", kind: "message", cell: ({ by, reason }) => [by, reason].filter(Boolean).join(": ") },
    {
      title: "Actions",
      kind: "actions",
      cell: ({ target }) =>
        h(
          "span.end",
          engineButton("Resume…", () => resume(target)),
        ),
    },
  ],
};

const queueTable: Table<QueueView> = {
  name: "queues",
  key: ({ name, key }) => `${name} ${key}`,
  columns: [
    { title: "Line", kind: "status", cell: ({ waiting }) => badge(`${counted(waiting, "saga")} waiting`, "busy") },
    { title: "Key", kind: "id", cell: ({ name, key }) => [h("div", { title: key }, key), h("div.muted", name)] },
    {
      title: "Held by",
      kind: "message",
      cell: ({ heldBy }) =>
        h(
          "div.names",
          heldBy.map(({ saga, id }) => h("a", { href: sagaLink(saga, id) }, `${saga}/${id}`)),
        ),
    },
  ],
};

export function controlsPage(): Content {
  return [
    section(
      "Pauses",
      h("span.end", engineButton("Pause…", pause)),
      shown(watch("health"), ({ paused }) =>
        paused.length > 0 ? table(pauseTable, paused) : empty("Nothing is paused."),
      ),
    ),
    section(
      "Queues",
      h("span.muted", "The keys that sagas wait for, longest line first."),
      shown(watch("queues"), ({ queues, more }) => [
        queues.length > 0 ? table(queueTable, queues) : !more && empty("No saga waits for a key."),
        more && h("p.toolbar.muted", "Shorter lines are not shown."),
      ]),
    ),
  ];
}

function pause(): void {
  ask("Pause a saga or a command?", async () => {
    const options = ["", ...(await get("pausable"))].map((value) => h("option", { value }, value || "Choose…"));
    return {
      submit: "Pause",
      body: (values) => [
        h("p.muted", "Its commands are no longer sent, and none of their time runs out, until it is resumed."),
        h(
          "label",
          "Saga or command",
          h("select", { name: "target", value: values.target ?? "", required: true }, options),
        ),
        reasonField(values),
      ],
      send: ({ target = "", reason }) => change(target, true, reason),
    };
  });
}

export function resume(target: string): void {
  ask(`Resume ${target}?`, () => ({
    submit: `Resume ${target}`,
    body: () =>
      h(
        "p.muted",
        "Its commands are sent again, for every saga. One whose cancel is still settling may then complete.",
      ),
    send: () => change(target, false),
  }));
}

async function change(target: string, paused: boolean, reason?: string): Promise<Outcome> {
  const { changed } = await post("pause", { target, paused, reason });
  const [now, already] = paused ? ["is paused", "was paused already"] : ["is resumed", "was not paused"];
  return { tone: "good", text: `${target} ${changed ? now : already}.` };
}
