// Retry, resolve, cancel and abandon. Each says what it will do, and asks first.
import type { Explanation } from "../../explanation.js";
import type { Remedy } from "../../mend.js";
import { type Fields, messageOf, post, refresh } from "./data.js";
import { badge, type Content, counted, h, number } from "./dom.js";

const verbs: Record<Remedy["type"], readonly [verb: string, done: string, meaning: string]> = {
  retry: ["Retry", "retried", "The same command is sent again under the same key, so it takes effect at most once."],
  resolve: [
    "Resolve",
    "resolved",
    "Your verdict is recorded and the participant is not asked. Find out first what really happened.",
  ],
  cancel: ["Cancel", "cancelled", "What was done is undone. A saga whose pivot is in flight may still complete."],
  abandon: ["Abandon", "abandoned", "The saga ends as it is. Nothing is done or undone, so see to its effects first."],
};
const toastMs = 10_000;

export function tell(text: string): void {
  document.querySelector(".toast")?.remove();
  const toast = h("p.toast", { role: "status" }, text);
  document.body.append(toast);
  setTimeout(() => toast.remove(), toastMs);
}

export function mendOne(type: Remedy["type"], { saga, id, stuckSteps }: Explanation, step?: string): void {
  const choices = stuckSteps.filter((stuck) => (step ?? stuck.step) === stuck.step);
  if (type === "resolve" && choices.length === 0) {
    tell("No step of this saga awaits a verdict.");
    return;
  }
  const chooser =
    type === "resolve" &&
    h(
      "label",
      "Step",
      h(
        "select",
        { name: "step" },
        choices.map(({ step }) => h("option", { value: step }, step)),
      ),
    );
  ask(
    type,
    `${saga}/${id}`,
    chooser,
    choices.some(({ pivot }) => pivot),
    async (details) => {
      const { status } = await post("mend", { type, saga, id, step, ...details });
      return `${saga}/${id} is ${status} now.`;
    },
  );
}

export async function mendMany(type: Remedy["type"], filter: Fields): Promise<void> {
  const preview = await post("plan", { type, ...filter }).catch((error) => tell(messageOf(error)));
  if (!preview) return;
  const { plan, count, groups, passedOver, reason } = preview;
  const leftAlone = Object.entries(passedOver).map(([why, count]) => `Left alone: ${number(count)} ${why}. `);
  if (count === 0) return tell(`Nothing to ${type}. ${leftAlone.join("")}`);
  const body = [
    groups.map(({ saga, status, step, count }) =>
      h("p", h("b", number(count)), ` ${saga} `, badge(status), ` at ${step}`),
    ),
    leftAlone.map((line) => h("p", line)),
    reason && h("p.muted", `The first of them: ${reason}`),
  ];
  ask(type, counted(count, "saga"), body, true, async (details) => {
    const { failed, errors } = await post("apply", { plan, ...details });
    const summary = `${number(count - failed)} of ${counted(count, "saga")} ${verbs[type][1]}.`;
    if (failed > 0)
      throw new Error([summary, ...errors.map(({ saga, id, error }) => `${saga}/${id}: ${error?.message}`)].join("\n"));
    return summary;
  });
}

/** `act` is given what was typed, and returns what to tell the operator. */
function ask(
  type: Remedy["type"],
  subject: string,
  body: Content,
  mayFail: boolean,
  act: (details: object) => Promise<string>,
): void {
  const [verb, , meaning] = verbs[type];
  const problem = h("p.notice.bad", { role: "alert", hidden: true });
  const confirm = h("button.primary", { type: "submit" }, `${verb} ${subject}`);
  const onsubmit = async (event: Event): Promise<void> => {
    event.preventDefault();
    confirm.disabled = true;
    try {
      const fields = [...new FormData(event.target as HTMLFormElement)] as [string, string][];
      const details = Object.fromEntries(fields.filter(([, value]) => value.trim()));
      if (details.output && details.verdict === "failed") throw new Error("A failed step has no output.");
      tell(await act(details));
      dialog.close();
    } catch (error) {
      problem.textContent = messageOf(error);
      problem.hidden = false;
      if (!dialog.open) tell(messageOf(error));
    }
    confirm.disabled = false;
    refresh();
  };
  const verdicts: (false | [value: string, text: string])[] = [
    ["", "Choose…"],
    ["done", "done: it took effect"],
    mayFail && ["failed", "failed: the pivot did not take effect, and never will"],
  ];
  const dialog: HTMLDialogElement = h(
    "dialog.card",
    { "aria-label": `${verb} ${subject}` },
    h(
      "form",
      { onsubmit },
      h("h2", `${verb} ${subject}?`),
      h("p.muted", meaning),
      body,
      type === "resolve" && [
        h(
          "label",
          "Verdict",
          h(
            "select",
            { name: "verdict", required: true },
            verdicts.map((one) => one && h("option", { value: one[0] }, one[1])),
          ),
        ),
        h(
          "label",
          "Output as JSON, if the step has one",
          h("textarea", { name: "output", rows: 3, spellcheck: "false" }),
        ),
      ],
      h(
        "label",
        "Reason, for the journal",
        h("input", { name: "reason", required: type === "resolve" || type === "abandon", maxlength: 2000 }),
      ),
      problem,
      h("span.end", h("button", { type: "button", onclick: () => dialog.close() }, "Close"), confirm),
    ),
  );
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}
