// A saga that grows past its limits is stuck, and no more is added to it. Its undos know no limit.
import type { Decision } from "./decision.js";
import type { Node } from "./definition.js";
import { SkaldError } from "./errors.js";
import { presentTask, type SagaState } from "./state.js";

export const maxTasks = 20_000;
/** As `sizeOf` counts its events. */
export const maxJournalBytes = 32 * 1024 * 1024;

/** Thrown in place of starting a step. */
export class Outgrown extends Error {}

/** Which limit the saga has reached, if any. Each retry after such a stop grants the same again. */
export function limitReached(state: SagaState): string | undefined {
  const { tasks, allowances } = state;
  if (tasks.length >= maxTasks * allowances) return `${maxTasks * allowances} tasks`;
  if (isFull(state)) return `${(maxJournalBytes * allowances) / 1024 / 1024} MiB of journal`;
  return undefined;
}

export function haltAsTooLarge(decision: Decision, step: string): void {
  decision.halt(step, "tooLarge", `the saga has reached its limit of ${limitReached(decision.state)}`);
}

/** Replies and signals can fill a journal without any step being started. */
export function haltIfFull(decision: Decision): void {
  const { state, events, unfinished } = decision;
  if (!isFull(state) || events.length === 0 || unfinished || state.halt || state.end) return;
  haltAsTooLarge(decision, presentTask(state)?.step ?? "");
}

/** A participant repeats its reply once the saga goes on, so nothing is lost. */
export function requireRoomToGrow(state: SagaState): void {
  if (!state.halt || !isFull(state)) return;
  throw new SkaldError("unavailable", `the saga is stuck at its limit of ${limitReached(state)}`);
}

function isFull({ bytes, allowances, failure }: SagaState): boolean {
  return bytes >= maxJournalBytes * allowances && !failure;
}

/** The most commands that these steps can have on their way at once. */
export function widthOf(nodes: readonly Node[], maxItems: number): number {
  const widths = nodes.map((node) => {
    if (!("steps" in node)) return "command" in node ? 1 : 0;
    const branches = node.kind === "saga" ? 1 : node.kind === "each" ? maxItems : node.steps.length;
    return Math.min(branches, "concurrency" in node ? node.concurrency : 1) * widthOf(node.steps, maxItems);
  });
  return Math.min(maxTasks, Math.max(0, ...widths));
}
