// Which items of an `each` an operator should see first.
import type { StepView } from "./steps.js";

const tones = ["bad", "busy", "warn", "good", "quiet"];

/** Lower is more urgent. An item's own word may be that of its healthy steps, so the worst of them counts. */
function rankOf({ state, tone, present, attempts = 0, steps }: StepView): number {
  if (state === "stuck" || state === "held") return -2;
  if (steps?.length) return Math.min(...steps.map(rankOf));
  return state === "retrying" || (present && state !== "pending" && attempts > 1) ? -1 : tones.indexOf(tone);
}

export function mostUrgentFirst(items: readonly StepView[]): StepView[] {
  const ranked = items.map((item) => ({ item, rank: rankOf(item) }));
  return ranked.sort((a, b) => a.rank - b.rank).map(({ item }) => item);
}
