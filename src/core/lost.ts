// A saga whose journal is lost, unreadable, or behind what its participants have done. It moves only on a person's word.
import { SkaldError } from "./errors.js";
import type { SagaEvent } from "./events.js";
import type { SagaInput } from "./inputs.js";
import type { SagaState } from "./state.js";

/** No definition has it. */
export const standInVersion = 0;

/** The start of a saga of which nothing is known but its id. */
export function standInEvents(runId: string, at: number): SagaEvent[] {
  return [{ type: "started", version: standInVersion, fingerprint: "lost", runId, input: null, at }];
}

export function lostEvents(step: string, message: string, at: number): SagaEvent[] {
  return [
    { type: "halted", step, cause: "lost", message, at },
    { type: "letterRaised", step, cause: "lost", next: "operator", message, at },
  ];
}

export function isStandIn({ runId, version }: SagaState): boolean {
  return version === standInVersion && runId !== "";
}

export function isLost({ halt, end }: SagaState): boolean {
  return halt?.cause === "lost" && !end;
}

/** Whether an `abandon` would change anything. Any other saga can still be finished, so it throws for those. */
export function mayAbandon(state: SagaState): boolean {
  if (isLost(state)) return true;
  if (state.end?.status === "abandoned") return false;
  if (state.end) throw new SkaldError("tooLate", `the saga is ${state.end.status}`);
  throw new SkaldError("conflict", "only a saga whose journal is lost or unreadable can be abandoned");
}

/**
 * Whether an input may reach a lost saga. What its journal does not know cannot be undone or judged, so those requests
 * are refused. Replies and timers wait, as they do while it has no definition.
 */
export function concernsLost(state: SagaState, { type }: SagaInput): boolean {
  if (type === "start" || type === "abandon") return true;
  if ((type === "retry" || type === "signal") && !isStandIn(state)) return true;
  if (!["retry", "signal", "cancel", "resolve", "migrate"].includes(type)) return false;
  const ways = isStandIn(state) ? "abandon it" : "retry or abandon it";
  throw new SkaldError("conflict", `the saga's journal is not whole, so it takes no ${type}: an operator must ${ways}`);
}
