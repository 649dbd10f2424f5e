// Erases ended sagas' payloads, and says what it could not reach.
import type { SagaName } from "../../find.js";
import type { Answers } from "../api.js";
import { get, post } from "./calls.js";
import { ask, type Form, type Outcome, reasonField, type Values } from "./dialog.js";
import { type Content, h } from "./dom.js";
import { clock, counted } from "./format.js";
import { sagaNames } from "./names.js";

const beyondReach = "Backups, and what handlers have stored themselves, are beyond Skald's reach.";

export function eraseOne({ saga, id }: SagaName): void {
  ask(`Erase ${saga}/${id}?`, () => ({
    submit: "Erase its payloads",
    body: (values) => fields(values),
    send: async ({ reason }) => outcomeOf(await post("erase", { saga, id, reason })),
  }));
}

export function eraseRef(ref: string, saga: string | undefined): void {
  const prepare = async (): Promise<Form> => {
    const { ended, more, live } = await get("erasable", { ref, saga });
    const leftAlone =
      live > 0 && h("p", `Left alone: ${counted(live, "live saga")}. One that ends before you confirm is erased too.`);
    if (ended.length === 0) return { body: () => h("p", "No ended saga has this ref, and only those can be erased.") };
    const count = `${more ? "over " : ""}${counted(ended.length, "saga")}`;
    return {
      submit: `Erase ${count}`,
      body: (values) => fields(values, [h("div.result", h("b", `This erases ${count}.`), sagaNames(ended)), leftAlone]),
      send: async ({ reason }) => outcomeOf(await post("erase-ref", { ref, saga, reason })),
    };
  };
  ask(`Erase every ended ${saga === undefined ? "saga" : `${saga} saga`} with the ref ${ref}?`, prepare);
}

function fields(values: Values, preview?: Content): Content {
  return [
    h(
      "p.muted",
      "Inputs, outputs and errors' texts are removed from the archive and the participants' rows. ",
      h("b", "This cannot be taken back."),
      " The id, the ref, the steps and your reason stay, so keep personal data out of the reason.",
    ),
    preview,
    reasonField(values, true),
  ];
}

function outcomeOf({ erased, remnants, complete }: Answers["POST erase"]): Outcome {
  const done = `Erased ${counted(erased.length, "saga")}.`;
  if (complete) return { tone: "good", text: `${done} ${beyondReach}` };
  const text = `${done} The erasure is not complete. It is safe to repeat.`;
  const unreached = remnants.map(({ saga, id, message, until }) =>
    h("p.result", "Not reached: ", h("b", `${saga}/${id}`), `: ${message}`, !!until && [", until ", clock(until)]),
  );
  return { tone: "warn", text, details: [h("b.result", text), unreached, h("p.result", beyondReach)], again: true };
}
