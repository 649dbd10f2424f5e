// Operators' pauses. Deadlines are worked out from their history, so that pausing and resuming write to no journal.
import { beganAt } from "./delayed-start.js";
import type { Author } from "./inputs.js";
import { keyQueueOf } from "./key-queue.js";
import type { PastHalt, SagaState, Task } from "./state.js";

/** A stretch of time. One that has not ended has no `to`. */
export interface Span {
  readonly from: number;
  readonly to?: number;
}

export interface Pause extends Span, Author {}

/** By target, which is a saga's name or `participant.command`. Oldest first. */
export type Pauses = ReadonlyMap<string, readonly Pause[]>;

export const noPauses: Pauses = new Map();

const maxKeptPerTarget = 100;
const never: readonly Pause[] = [];

export function presentPause(pauses: Pauses, target: string): Pause | undefined {
  const last = pauses.get(target)?.at(-1);
  return last?.to === undefined ? last : undefined;
}

/** Returns the same pauses if the target is paused already. */
export function withPause(pauses: Pauses, target: string, pause: Pause): Pauses {
  if (presentPause(pauses, target)) return pauses;
  return new Map(pauses).set(target, [...shortened(pauses.get(target) ?? never), pause]);
}

/** Returns the same pauses if the target is not paused. */
export function withResume(pauses: Pauses, target: string, now: number): Pauses {
  const pause = presentPause(pauses, target);
  if (!pause) return pauses;
  const earlier = (pauses.get(target) ?? never).slice(0, -1);
  return new Map(pauses).set(target, [...earlier, { from: pause.from, to: Math.max(now, pause.from) }]);
}

/** Joins the two closest pauses. Forgetting one could time out a long wait that lived through it. */
function shortened(ended: readonly Pause[]): readonly Pause[] {
  if (ended.length < maxKeptPerTarget) return ended;
  const gaps = ended.slice(1).map(({ from }, index) => from - (ended[index]?.to as number));
  const index = gaps.indexOf(Math.min(...gaps));
  return ended.toSpliced(index, 2, { from: ended[index]?.from as number, to: ended[index + 1]?.to });
}

/** How long a task's present op or wait has stood still: Infinity while it is paused. A sleep is never paused. */
export function pausedMs(
  pauses: Pauses,
  saga: string,
  task: Pick<Task, "kind" | "command" | "since" | "limitMs" | "halts">,
): number {
  if (pauses.size === 0 || task.kind === "sleep") return 0;
  const spans = [...(pauses.get(saga) ?? never), ...(pauses.get(task.command ?? "") ?? never)];
  return stoppedMs(withoutHalts(spans, task.halts), task.since, task.since + task.limitMs);
}

/** The same for the saga's deadline, which also stands still while a step waits on a paused command, or it is queued and has one. */
export function deadlinePausedMs(pauses: Pauses, state: SagaState, deadlineAt: number): number {
  if (pauses.size === 0) return 0;
  const spans: Span[] = [...(pauses.get(state.saga) ?? never)];
  for (const { kind, command = "", startedAt, since, phase } of state.tasks) {
    const endedAt = phase === "running" || phase === "settling" ? Infinity : since;
    const commands = kind === "queue" ? (keyQueueOf(state)?.commands ?? []) : [command];
    for (const { from, to = Infinity } of commands.flatMap((name) => pauses.get(name) ?? never)) {
      if (from < endedAt && to > startedAt) spans.push({ from: Math.max(from, startedAt), to: Math.min(to, endedAt) });
    }
  }
  return stoppedMs(withoutHalts(spans, state.halts), movedBy(state.halts ?? [], beganAt(state)), deadlineAt);
}

/** A halt moves a saga's times forward, so the pauses before it move with them. What lies within it counts once. */
function withoutHalts(spans: Span[], halts: readonly PastHalt[] | undefined): Span[] {
  if (!halts) return spans;
  return spans.map(({ from, to = Infinity }) => ({ from: movedBy(halts, from), to: movedBy(halts, to) }));
}

function movedBy(halts: readonly PastHalt[], at: number): number {
  return halts.reduce((moved, { from, to }) => moved + Math.max(0, to - Math.max(at, from)), at);
}

/** How much of the spans, which may overlap, falls within a time that they themselves lengthen. */
function stoppedMs(spans: Span[], since: number, dueAt: number): number {
  let stopped = 0;
  let countedTo = since;
  for (const { from, to = Infinity } of spans.sort((a, b) => a.from - b.from)) {
    if (to === Infinity) return Infinity;
    if (to <= countedTo || from >= dueAt + stopped) continue;
    stopped += to - Math.max(from, countedTo);
    countedTo = to;
  }
  return stopped;
}
