// What operators are told of pauses, and of sagas that wait for their start or their key.
import { beganAt, isDelayed, startAtOf } from "../core/delayed-start.js";
import { isoOf } from "../core/instant.js";
import { isQueued, type KeyQueue, keyQueueOf, turnsIn } from "../core/key-queue.js";
import { noPauses, type Pause, type Pauses, presentPause } from "../core/pauses.js";
import { isOpen, type SagaState } from "../core/state.js";
import { firstTickets, lineOf } from "../persistence/flow.js";
import { readPauses } from "../persistence/pauses.js";
import type { Bus } from "../transport/bus.js";
import { Code, hasCode } from "../transport/jetstream/api.js";
import type { Explanation } from "./explanation.js";
import { reread } from "./stored.js";
import { pauseWords, relative, span } from "./words.js";

export interface PausedTarget extends Pause {
  readonly target: string;
}

/** A namespace that only has events has no catalog, and so no pauses. */
export function findPauses(bus: Bus): Promise<Pauses> {
  const orNone = (error: unknown): { pauses: Pauses } => {
    if (!hasCode(error, Code.noStream)) throw error;
    return { pauses: noPauses };
  };
  return reread(() => readPauses(bus).catch(orNone)).then(({ pauses }) => pauses);
}

export function pausedAmong(pauses: Pauses, targets: Iterable<string>): PausedTarget[] {
  return [...new Set(targets)].flatMap((target) => {
    const pause = presentPause(pauses, target);
    return pause ? [{ target, ...pause }] : [];
  });
}

/** Says so if what holds a saga up is a pause, its start or its key, and not a participant. */
export async function explainFlow(
  bus: Bus,
  state: SagaState,
  pauses: Pauses,
  explanation: Explanation,
  line?: string,
): Promise<Partial<Explanation>> {
  if (state.end || explanation.status === "stuck") return {};
  const now = Date.now();
  const commands = state.tasks.flatMap((task) => (isOpen(task) && task.command) || []);
  const paused = pausedAmong(pauses, [state.saga, ...commands]);
  const [pause] = paused;
  if (isDelayed(state)) return { paused, ...explainDelay(state, now) };
  if (isQueued(state)) return { paused, ...(await explainQueue(bus, state, now, line)) };
  if (!pause) return {};
  return {
    paused,
    stalled: false,
    headline: `paused at ${explanation.step}: ${pauseWords(pause, now)}`,
    next: {
      text: "none of its time runs out meanwhile. To go on",
      command: { verb: "resume", operands: [pause.target] },
    },
  };
}

function explainDelay(state: SagaState, now: number): Partial<Explanation> {
  const startAt = startAtOf(state) as number;
  return {
    headline: `waiting to begin: it ${startAt > now ? "is" : "was"} due ${relative(startAt, now)}, at ${isoOf(startAt)}`,
    next: { text: "nothing, or to call it off", command: { verb: "cancel", operands: [state.saga, state.id] } },
  };
}

async function explainQueue(bus: Bus, state: SagaState, now: number, line?: string): Promise<Partial<Explanation>> {
  const { name, key, concurrency } = keyQueueOf(state) as KeyQueue;
  const queue = { name, key, concurrency };
  const tickets = await reread(() => firstTickets(bus, line ?? lineOf(queue), queue.concurrency));
  const heldBy = tickets
    .slice(0, turnsIn(tickets))
    .filter(({ runId }) => runId !== state.runId)
    .map(({ saga, id }) => ({ saga, id }));
  const holders = heldBy.map(({ saga, id }) => `${saga}/${id}`).join(", ");
  const [holder] = heldBy;
  const cancel = { text: "to take it out of the queue", command: { verb: "cancel", operands: [state.saga, state.id] } };
  return {
    queued: { ...queue, heldBy },
    headline: `queued for ${span(now - beganAt(state))}: it waits for the key ${queue.key}${holders && `, held by ${holders}`}`,
    next: holder
      ? {
          text: "nothing, or to see what is ahead",
          command: { verb: "show", operands: [holder.saga, holder.id] },
          otherwise: cancel,
        }
      : { text: "nothing: its turn comes once every partition has said that the key is free" },
  };
}
