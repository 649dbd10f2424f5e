// Requests to all the sagas that a filter matches: a preview, then how each of them fared.
import type { Remedy } from "../../mend.js";
import type { Answers } from "../api.js";
import { verbs } from "./actions.js";
import { type Fields, queryOf } from "./address.js";
import { post } from "./calls.js";
import { watch } from "./data.js";
import { ask, type Form, type Outcome, reasonField } from "./dialog.js";
import { badge, h } from "./dom.js";
import { counted, number } from "./format.js";
import { sagaNames } from "./names.js";
import { verdictFields, verdictOf } from "./verdict.js";

export function mendMany(type: Remedy["type"], filter: Fields): void {
  const [verb, meaning] = verbs[type];
  const prepare = async (): Promise<Form> => {
    const { plan, count, groups, passedOver, first, offer } = await post("plan", { type, ...filter });
    const leftAlone = Object.entries(passedOver).map(([why, count]) => h("p", `Left alone: ${number(count)} ${why}.`));
    if (!first) return { body: () => [h("p", `Nothing to ${type}.`), leftAlone] };
    const matching = groups.map(({ saga, status, step, count }) =>
      h("p", h("b", number(count)), ` ${saga} `, badge(status), ` at ${step}`),
    );
    return {
      submit: `${verb} ${counted(count, "saga")}`,
      found: plan,
      body: (values, sending) => [
        h("p.muted", meaning),
        matching,
        leftAlone,
        first.reason && h("p.muted", `The first of them: ${first.reason}`),
        offer && verdictFields(first, offer, values),
        reasonField(values, type === "resolve" || type === "abandon"),
        sending &&
          h("progress", { max: count, value: watch("progress", { plan }).value?.answered, "aria-label": "Answered" }),
      ],
      send: async (values, requestId) =>
        outcomeOf(await post("apply", { plan, requestId, ...(offer ? verdictOf(offer, values) : values) })),
    };
  };
  ask(`${verb} the matching sagas?`, prepare, queryOf(filter));
}

function outcomeOf({ count, failed, groups }: Answers["POST apply"]): Outcome {
  const lines = groups.map((group) => `${number(group.count)} of ${counted(count, "saga")}: ${group.words}.`);
  const details = groups.map(({ tone, sagas, count }, index) =>
    h(`div.result.${tone}`, h("b.state", lines[index]), sagaNames(sagas, count)),
  );
  const tone = (["bad", "warn"] as const).find((tone) => groups.some((group) => group.tone === tone)) ?? "good";
  return { tone, text: lines.join(" "), details, again: failed > 0 };
}
