// The one dialog, in which every action says what it will do, asks, and tells what came of it.
import type { Tone } from "../../words.js";
import { messageOf } from "./calls.js";
import { redraw, refresh } from "./data.js";
import { type Content, h, type Markup } from "./dom.js";
import { tell } from "./toast.js";

/** What has been typed, by each field's name. */
export type Values = Readonly<Record<string, string | undefined>>;

export interface Outcome {
  /** Unless it is good, the dialog stays open to show it. */
  readonly tone: Tone;
  readonly text: string;
  readonly details?: Content;
  /** Whether sending the form again may do more. */
  readonly again?: boolean;
}

export interface Form {
  /** The button's label. Without one, the dialog only informs. */
  readonly submit?: string;
  /** What it found when it opened. A kept draft that is sent after that has changed is a new request, and no repeat. */
  readonly found?: string | number;
  body(values: Values, sending: boolean): Content;
  /** `requestId` is the same for as long as the values and `found` are. It may open another dialog in place of an outcome. */
  send?(values: Values, requestId: string): Promise<Outcome | undefined>;
}

/** It outlasts its dialog until the action has succeeded, so that closing one loses nothing. */
interface Draft {
  values: Values;
  sent?: { readonly request: string; readonly requestId: string };
}

interface Dialog {
  readonly title: string;
  readonly draft: Draft;
  form?: Form;
  sending?: boolean;
  outcome?: Outcome;
}

const drafts = new Map<string, Draft>();
let current: Dialog | undefined;

/** `about` tells this action's draft from those of others with the same title. */
export function ask(title: string, prepare: () => Form | Promise<Form>, about = ""): void {
  const draft = drafts.get(title + about) ?? { values: {} };
  drafts.set(title + about, draft);
  const dialog: Dialog = { title, draft };
  current = dialog;
  redraw();
  void (async () => {
    try {
      dialog.form = await prepare();
    } catch (error) {
      dialog.outcome = { tone: "bad", text: messageOf(error) };
    }
    redraw();
    if (current === dialog) document.querySelector<HTMLElement>("dialog :is(input, select, textarea)")?.focus();
  })();
}

async function submit(dialog: Dialog): Promise<void> {
  const { draft, form } = dialog;
  if (dialog.sending || !form?.send) return;
  const values = Object.fromEntries(Object.entries(draft.values).filter(([, value]) => value?.trim()));
  const request = JSON.stringify([values, form.found]);
  if (draft.sent?.request !== request) draft.sent = { request, requestId: crypto.randomUUID() };
  Object.assign(dialog, { sending: true, outcome: undefined });
  redraw();
  const outcome = await form
    .send(values, draft.sent.requestId)
    .catch((error): Outcome => ({ tone: "bad", text: messageOf(error), again: true }));
  Object.assign(dialog, { sending: false, outcome });
  if (outcome && !outcome.again) for (const [key, kept] of drafts) if (kept === draft) drafts.delete(key);
  if (outcome && (outcome.tone === "good" || current !== dialog)) {
    tell(outcome.text, outcome.tone);
    if (current === dialog) close();
  }
  refresh();
  redraw();
}

/** Through the element, so that the browser gives the focus back. */
export function close(): void {
  document.querySelector("dialog")?.close();
  current = undefined;
  redraw();
}

const showModal = (element: HTMLDialogElement | null): void => element?.showModal();

export function dialogView(): Content {
  const dialog = current;
  if (!dialog) return undefined;
  const { title, draft, form, sending = false, outcome } = dialog;
  const over = outcome && !outcome.again;
  const handlers = {
    onsubmit(event: Event): void {
      event.preventDefault();
      void submit(dialog);
    },
    oninput({ target }: Event): void {
      const { name, value } = target as HTMLInputElement;
      draft.values = { ...draft.values, [name]: value };
      redraw();
    },
    // The second half of a double click on the page may land on a button that has only just appeared.
    onclick(event: MouseEvent): void {
      if (event.detail > 1 && (event.target as Element).closest("button, a, [type=radio]")) event.preventDefault();
    },
  };
  // The event comes late, when another dialog may be open already.
  const onclose = (): unknown => current === dialog && close();
  const onCloseClick = ({ detail }: MouseEvent): unknown => detail > 1 || close();
  return h(
    "dialog.card",
    { ref: showModal, onclose, "aria-label": title },
    h(
      "form",
      handlers,
      h("h2", title),
      h("div.fields", { key: title }, !over && (form ? form.body(draft.values, sending) : h("p.muted", "Looking…"))),
      h("div", { role: "alert" }, outcome && h(`div.notice.${outcome.tone}`, outcome.details ?? outcome.text)),
      h(
        "span.end",
        sending && h("span.muted", "Waiting for the answer…"),
        h("button", { type: "button", onclick: onCloseClick }, "Close"),
        !over && form?.submit && h("button.primary", { type: "submit", "aria-disabled": sending }, form.submit),
      ),
    ),
  );
}

export function reasonField({ reason = "" }: Values, required = false): Markup {
  return h("label", "Reason, for the record", h("input", { name: "reason", value: reason, required, maxlength: 1000 }));
}
