// What an operator can do to one saga as it stands, and what follows from each verdict.
import type { Explanation } from "./explanation.js";
import { leavesOf } from "./steps.js";

export interface VerdictOffer {
  readonly verdict: "done" | "failed";
  /** What the operator vouches for. */
  readonly claim: string;
  readonly consequence: string;
  readonly takesOutput: boolean;
}

export interface StepOffer {
  readonly step: string;
  readonly verdicts: readonly VerdictOffer[];
}

export interface Offers {
  readonly retry: boolean;
  readonly cancel: boolean;
  readonly abandon: boolean;
  readonly resolve: readonly StepOffer[];
  /** The signals that it waits for. */
  readonly signals: readonly string[];
}

const nothing: Offers = { retry: false, cancel: false, abandon: false, resolve: [], signals: [] };

export function offersFor(saga: Explanation): Offers {
  const { status, engine, held, lost, version, committed, failure, endedAt, stuckSteps, lastError } = saga;
  if (!engine || held || endedAt !== undefined) return nothing;
  const views = leavesOf(saga.steps);
  const waits = views.filter(({ kind, state }) => kind === "wait" && (state === "waiting" || state === "stuck"));
  const signals = failure ? [] : waits.map(({ step }) => step);
  if (lost) return { ...nothing, retry: version > 0, abandon: true, signals };
  const fenced = lastError?.code === "fenced" && stuckSteps.length === 1 && stuckSteps[0]?.op === "run";
  const settling =
    stuckSteps.some(({ op, fallsBack }) => op === "settle" && !fallsBack) ||
    views.some(({ state, fallsBack }) => state === "settling" && !fallsBack);
  const cancel = !committed && !failure && !settling;
  return { retry: status === "stuck" && !fenced, cancel, abandon: false, resolve: stepOffers(saga), signals };
}

export function stepOffers({ stuckSteps, failure }: Explanation): StepOffer[] {
  return stuckSteps.map(({ step, op, pivot, fallsBack }) => {
    const done = (claim: string, consequence: string): VerdictOffer => ({
      verdict: "done",
      claim,
      consequence,
      takesOutput: op !== "undo",
    });
    const undoesOn = "The saga goes on undoing the steps before it.";
    if (op === "undo")
      return { step, verdicts: [done(`${step} has been undone: its effect no longer stands`, undoesOn)] };
    if (!pivot && !fallsBack) {
      const claim = op ? `${step} has been carried out` : `the signal ${step} counts as having come`;
      return { step, verdicts: [done(claim, failure ? undoesOn : "The saga goes on to its next step.")] };
    }
    const failed: VerdictOffer = {
      verdict: "failed",
      claim: `${step} did not take effect, and never will`,
      consequence: fallsBack
        ? "The next alternative is tried. If this step did take effect, both will have."
        : "The steps before it are undone, and the saga ends as compensated.",
      takesOutput: false,
    };
    const completes = pivot
      ? "The saga runs its remaining steps and completes, even if it was cancelled."
      : "The saga goes on to its next step.";
    return { step, verdicts: [done(`${step} took effect`, completes), failed] };
  });
}
