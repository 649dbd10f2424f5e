// Whether news of an effect contradicts what a person has told its saga.

import { commandKey } from "./command-key.js";
import type { SagaEvent } from "./events.js";
import type { DeadLetter } from "./protocol.js";

export interface Landed {
  readonly step: string;
  readonly op: "run" | "undo";
  readonly outcome: "done" | "rejected" | "fenced";
}

const outcomeWords = { done: "took effect", rejected: "was rejected", fenced: "was fenced" } as const;

/** The step whose command has this key. There is none if the key is of another run under the same id. */
export function stepWithKey(events: readonly SagaEvent[], key: string): string | undefined {
  const [started] = events;
  const runId = started?.type === "started" ? started.runId : "";
  const steps = events.flatMap((event) => (event.type === "stepStarted" ? [event.step] : []));
  return steps.find((step) => commandKey(runId, step) === key);
}

/** Its id is the same whichever way the news has come, so one effect has one letter. */
export function lateEffectLetter(
  about: Pick<DeadLetter, "saga" | "id" | "step" | "at" | "message">,
  key: string,
  op: Landed["op"],
): DeadLetter {
  return { letterId: `${key}-late-${op}`, ...about, cause: "lateEffect", next: "operator" };
}

/** Says what is wrong, or nothing if the saga has taken the effect into account. */
export function contradictionOf(events: readonly SagaEvent[], { step, op, outcome }: Landed): string | undefined {
  const own = events.filter((event) => "step" in event && event.step === step);
  const verdicts = op === "undo" ? ["stepUndone"] : ["stepDone", "stepRejected", "stepFenced", "stepUndone"];
  const index = own.findIndex(({ type }) => verdicts.includes(type));
  const what = op === "undo" ? `the undo of ${step} took effect` : `${step} ${outcomeWords[outcome]}`;
  if (index < 0) {
    const abandoned = events.some((event) => event.type === "ended" && event.status === "abandoned");
    return abandoned && outcome === "done" ? `${what} after its saga was abandoned` : undefined;
  }
  const before = own[index - 1];
  if (before?.type !== "intervened" || before.action !== "resolve") return undefined;
  const resolved = `${what} after ${before.by ?? "a person"} had resolved`;
  if (own[index]?.type === "stepDone") {
    return `${resolved} it as done. ${outcome === "done" ? "If it was also done by hand, it was done twice" : "It may never have happened"}`;
  }
  if (outcome !== "done") return undefined;
  if (op === "undo") return `${resolved} it as done. If it was also undone by hand, it was undone twice`;
  return `${resolved} ${own[index]?.type === "stepUndone" ? "its undo" : "it as failed"}. Nothing will undo it`;
}
