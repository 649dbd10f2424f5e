// The fields of a resolve and of a signal.
import type { SagaName } from "../../find.js";
import type { StepOffer } from "../../offers.js";
import { watch } from "./data.js";
import type { Values } from "./dialog.js";
import { type Content, h } from "./dom.js";

export function choice(label: string, name: string, options: readonly string[], value: string): Content {
  const entries = options.map((option) => h("option", { value: option }, option));
  return options.length > 1 && h("label", label, h("select", { name, value }, entries));
}

/** For the output or the signal of `step`, with the shape that its schema asks for. */
export function payloadField(
  label: string,
  name: string,
  { saga, id }: SagaName,
  step: string,
  values: Values,
): Content {
  const shape = watch("shape", { saga, id, step }, { once: true }).value?.shape;
  const attributes = { name, value: values[name] ?? "", rows: 3, spellcheck: false, "aria-describedby": "shape" };
  const hint = shape === "{}" ? "It needs no fields, so it may be left empty." : ["Its shape is ", h("code", shape)];
  return [h("label", `${label}, as JSON`, h("textarea", attributes)), h("p.muted", { id: "shape" }, shape && hint)];
}

export function verdictFields(saga: SagaName, { step, verdicts }: StepOffer, values: Values): Content {
  const options = verdicts.map(({ verdict, claim, consequence }) =>
    h(
      "label.choice",
      { key: verdict },
      h("input", {
        type: "radio",
        name: "verdict",
        value: verdict,
        checked: values.verdict === verdict,
        required: true,
      }),
      h("span", h("b", claim), h("span.muted", consequence)),
    ),
  );
  const chosen = verdicts.length === 1 ? verdicts[0] : verdicts.find(({ verdict }) => verdict === values.verdict);
  return [
    h("fieldset", h("legend", "Verdict"), options),
    chosen?.takesOutput && payloadField("Output", "output", saga, step, values),
  ];
}

/** An output that was typed for another verdict stays in the draft, and is not sent. */
export function verdictOf({ verdicts }: StepOffer, { verdict, output, reason }: Values): Values {
  const takesOutput = verdicts.find((offer) => offer.verdict === verdict)?.takesOutput;
  return { verdict, reason, output: takesOutput ? output : undefined };
}
