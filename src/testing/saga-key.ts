// A saga's part of a state's key. It holds every field that is not named here, so a new field tells states apart.
// Times that have passed are left out, and the others count from now.
import type { Delivery } from "../core/delivery-state.js";
import { deadlinePausedMs, type Pauses, pausedMs } from "../core/pauses.js";
import { isOpen, type SagaState, type Task } from "../core/state.js";
import { expiryOf, type Outage } from "../core/timers.js";

/** What the world or the saga depends on, besides the content of messages. Whatever is set tells states apart. */
export interface Dependence {
  readonly clock: boolean;
  /** The attempt's number. */
  readonly attempt: boolean;
}

export interface Moment {
  readonly now: number;
  readonly dependence: Dependence;
}

export function sagaKey(state: SagaState, pauses: Pauses, outages: readonly Outage[], moment: Moment): unknown {
  const { now, dependence } = moment;
  const { startedAt, deadlineAt, bytes: _, tasks, end, ...rest } = state;
  const mayExpire = deadlineAt !== undefined && !state.committed && !state.failure && !end;
  const openKey = (task: Task): unknown => [
    task.since - now,
    pausedMs(pauses, state.saga, task),
    expiryOf({ task, dueAt: task.since + task.limitMs }, outages, task.since + task.limitMs).extendByMs,
  ];
  return [
    rest,
    end && { ...end, at: undefined },
    mayExpire && [deadlineAt - now, deadlinePausedMs(pauses, state, deadlineAt)],
    // A halt keeps its own times, and moves others.
    (dependence.clock || state.halt || state.halts) && [now, startedAt, end?.at],
    tasks.map((task) => [
      {
        ...task,
        startedAt: undefined,
        since: undefined,
        extendedAt: undefined,
        stuck: undefined,
        lastError: undefined,
      },
      task.stuck && { ...task.stuck, at: undefined },
      task.lastError && { ...task.lastError, at: undefined, attempt: dependence.attempt && task.lastError.attempt },
      isOpen(task) && openKey(task),
    ]),
  ];
}

export function deliveryKey(delivery: Delivery, { now, dependence }: Moment): unknown {
  const { since, nextAt, graceUntil, owedUntil, attempts, lastError, ...rest } = delivery;
  return [
    rest,
    since - now,
    nextAt - now,
    Math.max(0, graceUntil - now),
    delivery.standing === "owedAnAttempt" && owedUntil - now,
    dependence.attempt ? attempts : attempts > 0,
    lastError && [lastError.message, lastError.code],
  ];
}
