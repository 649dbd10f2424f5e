// Moves a live saga to another version of its definition. Nothing becomes due by that, so no step's code runs.

import type { Decision } from "./decision.js";
import type { SagaDefinition } from "./definition.js";
import { delayedMs, delayOf, isDelayed } from "./delayed-start.js";
import { SkaldError } from "./errors.js";
import type { Migrate } from "./inputs.js";
import { keyQueueOf } from "./key-queue.js";
import { stepsDiffer } from "./migration-steps.js";
import { checkId } from "./names.js";
import { clonePayload } from "./payload.js";
import { remake } from "./remaking.js";
import type { Schema } from "./schema.js";
import type { SagaState } from "./state.js";
import { atOnce } from "./stepwise.js";

/** Whether the saga has yet to move, so that a repeat changes nothing. Throws if it is not the one that was meant. */
export function mayMigrate(state: SagaState, { from, to }: Migrate): boolean {
  if (state.version === to.version && state.fingerprint === to.fingerprint) return false;
  if (state.end) throw new SkaldError("tooLate", `the saga is ${state.end.status}`);
  if (state.version === from.version && state.fingerprint === from.fingerprint) return true;
  // The request was made up while the saga's start, or another migration, was on its way to the log.
  if (state.version === from.version) throw new SkaldError("unavailable", "the saga is just being changed");
  throw new SkaldError("conflict", `the saga has version ${state.version}, not ${from.version}`);
}

/** Throws `conflict` with the reason if what the saga has done would not mean the same under `target`. */
export function onMigrate(decision: Decision, target: SagaDefinition, input: Migrate): void {
  const { state, now } = decision;
  const { version, fingerprint } = target;
  const deadlineAt = deadlineUnder(target, state);
  const obstacle =
    stepsDiffer(state, input.from.outline, target) ?? queueDiffers(state, target) ?? isOverdue(state, deadlineAt, now);
  if (obstacle) throw new SkaldError("conflict", `version ${version} ${obstacle}`);
  if (input.preview) return;
  decision.emit({ type: "migrated", version, fingerprint, deadlineAt, by: input.by, reason: input.reason });
  if (state.halt?.cause === "definition") decision.resume();
}

/** The deadline that it would have, had it started under `target`: steps that it gains may need the time. */
function deadlineUnder({ deadlineMs }: SagaDefinition, { startedAt, halts = [] }: SagaState): number | undefined {
  if (deadlineMs === undefined) return undefined;
  return halts.reduce((at, { from, to }) => at + to - from, startedAt + deadlineMs);
}

function isOverdue(state: SagaState, deadlineAt: number | undefined, now: number): string | undefined {
  if (deadlineAt === undefined || deadlineAt === state.deadlineAt || state.committed || state.failure) return undefined;
  if (isDelayed(state)) return undefined;
  return deadlineAt + delayedMs(state) > (state.halt?.at ?? now)
    ? undefined
    : "has a deadline that has passed, so it would undo the saga";
}

/** A saga keeps the place in line that it has, and steps that count on having a key to themselves need one. */
function queueDiffers(state: SagaState, { queue, input: schema }: SagaDefinition): string | undefined {
  const place = keyQueueOf(state);
  // A delayed saga joins its line when it begins. Any other joined at its start, or never will.
  if (!queue || (delayOf(state) && state.tasks.length === 1)) return undefined;
  if (place?.name !== queue.name) return `has the queue ${queue.name}, in which the saga has no place`;
  try {
    const key = atOnce(queue.key({ id: state.id, input: inputUnder(schema, state) }), "its key must not be async");
    return checkId(key) === place.key ? undefined : `gives the saga another key in the queue ${queue.name}`;
  } catch {
    // What it threw may quote the input.
    return `gives the saga no key in the queue ${queue.name}: its key throws, is async or is no valid id`;
  }
}

/** An asynchronous schema cannot run in a decision. What is stored serves any key that reads no opaque part. */
function inputUnder(schema: Schema, { input: value, parsing }: SagaState): unknown {
  try {
    return remake(schema, { value, parsing }, "input");
  } catch {
    return clonePayload(value);
  }
}
