// What a cancel, a retry, a resolve or an abandon has done. The journal keeps it, so a repeat gets the first answer.
import { SkaldError } from "./errors.js";
import type { Intervened, SagaEvent } from "./events.js";
import { settlesForFallback } from "./fallbacks.js";
import type { Intervention, Resolve, SagaInput } from "./inputs.js";
import { samePayload } from "./payload.js";
import type { Receipt } from "./protocol.js";
import { type KeptIntervention, presentTask, type SagaState, statusOf } from "./state.js";
import { findByStep } from "./step-index.js";

/** Cancels that change nothing must not grow a journal without end. */
const maxIdleCancels = 32;

const applied: Record<Intervened["action"], string> = {
  cancel: "the saga is being undone",
  retry: "the saga is tried again",
  resolve: "the verdict is recorded",
  abandon: "the saga has ended as it was",
  signal: "the signal is recorded",
};

export function isIntervention(input: { readonly type: string }): input is Intervention {
  return input.type === "cancel" || input.type === "retry" || input.type === "resolve" || input.type === "abandon";
}

/** The journal's record of this very request. Throws if its `requestId` has been used for another. */
export function firstRecordOf(state: SagaState, input: SagaInput): KeptIntervention | undefined {
  const { interventions } = state;
  if (!interventions || !isIntervention(input) || input.requestId === undefined) return undefined;
  const first = interventions.find(({ requestId }) => requestId === input.requestId);
  if (!first) return undefined;
  const { step = first.step, verdict } = input as Pick<Intervened, "step" | "verdict">;
  const isAlike = first.action === input.type && first.step === step && first.verdict === verdict;
  const difference = isAlike ? input.type === "resolve" && otherResolve(state, first, input) : `a ${first.action}`;
  if (!difference) return first;
  throw new SkaldError("conflict", `this requestId has been used for another request to the saga, ${difference}`);
}

function otherResolve({ tasks, end }: SagaState, first: KeptIntervention, input: Resolve): string | undefined {
  const { step = "", undoing, verdict } = first;
  if (undoing !== (input.undoing ?? undoing)) return `a resolve of the ${undoing ? "undo" : "run"} of ${step}`;
  // An erasure has left no output to compare with.
  if (undoing || verdict !== "done" || end?.erasedAt !== undefined) return undefined;
  const { output, parsing } = findByStep(tasks, step) ?? {};
  const sent = parsing?.opaque ? parsing.sent : (parsing?.sent ?? output);
  return samePayload(sent ?? {}, input.output ?? {}) ? undefined : "a resolve with another output";
}

/** What a cancel does to a saga that is not past its point of no return. */
export function cancelReceipt(state: SagaState): Receipt {
  const { end, failure } = state;
  if (end) return { result: "unaffected", why: `the saga is ${end.status} already` };
  const isStuck = statusOf(state) === "stuck";
  if (failure) {
    const where = state.halt?.step ?? presentTask(state)?.step;
    const why = isStuck ? `the saga's undoing is stuck at ${where}` : "the saga is being undone already";
    return { result: "unaffected", why };
  }
  const pivot = state.tasks.find(({ kind, phase }) => kind === "pivot" && ["running", "settling"].includes(phase));
  if (!pivot) return { result: "undoing", why: applied.cancel };
  if (isStuck && pivot.phase === "settling" && !settlesForFallback(pivot)) {
    return { result: "unaffected", why: `the outcome of ${pivot.step} is unknown, and the saga may yet complete` };
  }
  return { result: "settling", why: `${pivot.step} may have taken effect, and if it has the saga will complete` };
}

export function hasRoomForIdleCancel({ end, interventions = [] }: SagaState): boolean {
  return !end && interventions.filter(({ action }) => action === "cancel").length <= maxIdleCancels;
}

/** `events` are those of the request's own decision: none if it was a repeat, or if the journal takes no more. */
export function receiptFor(input: Intervention, state: SagaState, events: readonly SagaEvent[]): Receipt {
  const record = events.find((event) => event.type === "intervened") ?? firstRecordOf(state, input);
  if (record) return { result: record.result ?? "applied", why: record.why ?? applied[record.action] };
  return cancelReceipt(state);
}
