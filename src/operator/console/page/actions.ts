// Requests to one saga. Each looks at the saga again first, since the page may be a moment behind.
import type { SagaName } from "../../find.js";
import type { Remedy } from "../../mend.js";
import type { StepOffer } from "../../offers.js";
import { get, post } from "./calls.js";
import { ask, type Form, reasonField, type Values } from "./dialog.js";
import { h } from "./dom.js";
import { choice, payloadField, verdictFields, verdictOf } from "./verdict.js";

export const verbs: Record<Remedy["type"], readonly [verb: string, meaning: string]> = {
  retry: ["Retry", "The same command is sent again under the same key, so it takes effect at most once."],
  resolve: [
    "Resolve",
    "Your verdict is recorded and the participant is not asked. Find out first what really happened.",
  ],
  cancel: ["Cancel", "What was done is undone. A saga whose pivot is in flight may still complete."],
  abandon: ["Abandon", "The saga ends as it is. Nothing is done or undone, so see to its effects first."],
};

export function mendOne(type: Remedy["type"], { saga, id }: SagaName, step?: string): void {
  const [verb, meaning] = verbs[type];
  const title = `${verb} ${saga}/${id}`;
  const prepare = async (): Promise<Form> => {
    const { offers, headline, engine, stuckSteps, timeline, failure } = await get("saga", { saga, id });
    const steps = offers.resolve.filter((offer) => (step ?? offer.step) === offer.step);
    if (!engine) throw new Error("No engine answers for this saga, so nothing can be sent to it.");
    if (type === "resolve" ? steps.length === 0 : !offers[type]) {
      throw new Error(`There is nothing to ${type} now. The saga is ${headline}.`);
    }
    const offerIn = (values: Values): StepOffer | undefined =>
      type === "resolve" ? (steps.find((offer) => offer.step === values.step) ?? steps[0]) : undefined;
    const names = steps.map((offer) => offer.step);
    const stuckStep = stuckSteps.find((stuck) => stuck.step === step)?.step;
    return {
      submit: title,
      found: timeline.length,
      body(values) {
        const offer = offerIn(values);
        return [
          h("p.muted", meaning),
          offer && [choice("Step", "step", names, offer.step), verdictFields({ saga, id }, offer, values)],
          reasonField(values, type === "resolve" || type === "abandon"),
        ];
      },
      async send(values, requestId) {
        const offer = offerIn(values);
        const details = offer
          ? { step: offer.step, undoing: !!failure, ...verdictOf(offer, values) }
          : { step: stuckStep, ...values };
        const { words, tone, status } = await post("mend", { type, saga, id, requestId, ...details });
        return { tone, text: `${saga}/${id}: ${words}. It is ${status} now.` };
      },
    };
  };
  ask(`${title}?`, prepare, step);
}

export function sendSignal({ saga, id }: SagaName, names: readonly string[]): void {
  const nameIn = (values: Values): string => names.find((name) => name === values.name) ?? (names[0] as string);
  ask(`Signal ${saga}/${id}?`, () => ({
    submit: "Send the signal",
    body: (values) => [
      h("p.muted", "The saga takes the signal ", h("b", nameIn(values)), " as if its sender had sent it, and goes on."),
      choice("Signal", "name", names, nameIn(values)),
      payloadField("Data", "data", { saga, id }, nameIn(values), values),
      reasonField(values),
    ],
    async send(values, requestId) {
      const name = nameIn(values);
      const { status } = await post("signal", { ...values, saga, id, name, requestId });
      return { tone: "good", text: `${saga}/${id} has the signal ${name}. It is ${status} now.` };
    },
  }));
}
