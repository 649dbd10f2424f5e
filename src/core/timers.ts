// When a saga's waits, sleeps and deadline are due, given the pauses and Skald's own outages.
import type { Expired } from "./inputs.js";
import { deadlinePausedMs, type Pauses, pausedMs } from "./pauses.js";
import type { Effect, Timer } from "./pending.js";
import type { SagaState, Task } from "./state.js";

/** A time in which Skald could take no signals. */
export interface Outage {
  readonly from: number;
  readonly to: number;
}

/** A signal that was being repeated all through an outage needs this long to come through. */
const minGivenBackMs = 2000;
const maxOwed = 16;

/** Infinity while the timer is paused. */
export function dueAtOf(state: SagaState, { task, dueAt }: Timer, pauses: Pauses): number {
  return dueAt + (task ? pausedMs(pauses, state.saga, task) : deadlinePausedMs(pauses, state, dueAt));
}

export function firstTimer(state: SagaState, effects: readonly Effect[], pauses: Pauses): Timer | undefined {
  let first: Timer | undefined;
  for (const effect of effects) {
    if (effect.type !== "timer") continue;
    const dueAt = dueAtOf(state, effect, pauses);
    if (!first || dueAt < first.dueAt) first = dueAt === effect.dueAt ? effect : { ...effect, dueAt };
  }
  return first;
}

/** What the saga is told when a timer is due. After an outage, a wait stays open for as long as it lost to it. */
export function expiryOf({ task, dueAt }: Omit<Timer, "type">, outages: readonly Outage[], now: number): Expired {
  if (task?.kind !== "wait") return { type: "expired", step: task?.step };
  const until = Math.max(0, ...outages.map((outage) => openUntil(task, dueAt, outage)));
  return { type: "expired", step: task.step, extendByMs: until > now ? until - dueAt : undefined };
}

function openUntil({ since, extendedAt }: Task, dueAt: number, { from, to }: Outage): number {
  // What it lost before its last extension, it has got back.
  const countedFrom = extendedAt ?? since;
  if (to <= countedFrom) return 0;
  return to + Math.max(Math.min(to, dueAt) - Math.max(from, countedFrom), minGivenBackMs);
}

/** The outages that could still keep a wait open, and of too many those that could for longest. */
export function stillOwed(outages: readonly Outage[], now: number): Outage[] {
  const reach = ({ from, to }: Outage): number => to + Math.max(to - from, minGivenBackMs);
  const owed = outages.filter((outage) => reach(outage) > now);
  return owed.sort((a, b) => reach(b) - reach(a)).slice(0, maxOwed);
}
