// Answers "where is this saga, why, and what do I do?"

import { defaultWarnAfterMs } from "../actors/engine.js";
import { fullAnswerOf, isStalled, summaryOf } from "../core/answer.js";
import type { Outline } from "../core/definition.js";
import { erasureIn } from "../core/erasure.js";
import { SkaldError } from "../core/errors.js";
import { replay } from "../core/evolve.js";
import { definitionLabel } from "../core/labels.js";
import { isLost } from "../core/lost.js";
import { deadlinePausedMs, noPauses, pausedMs } from "../core/pauses.js";
import { pending } from "../core/pending.js";
import { isOpen, opOf, presentTask, type SagaState } from "../core/state.js";
import { activeDeadline } from "../core/timeouts.js";
import { readCatalog } from "../persistence/catalog.js";
import type { Bus } from "../transport/bus.js";
import { adviceFor } from "./advice.js";
import type { Explanation, Listener } from "./explanation.js";
import { explainFlow, findPauses } from "./flow.js";
import type { Journal } from "./journal.js";
import { findEngines, findParticipants } from "./processes.js";
import { leavesOf, type Moment, stepViews } from "./steps.js";
import { reread } from "./stored.js";
import { lineOf } from "./timeline.js";
import { span } from "./words.js";

/** With `seq`, the saga as it was after that event. */
export async function explain(bus: Bus, journal: Journal, seq?: number): Promise<Explanation> {
  const { saga, id, events, engine } = journal;
  if (seq !== undefined && seq > events.length) {
    throw new SkaldError("invalid", `the journal of ${saga}/${id} has only ${events.length} events`);
  }
  // Without the compensation that follows it, a rejection would pass for one that the saga accepted.
  const rejected = seq && events[seq - 1]?.type === "stepRejected" && events[seq]?.type === "compensationStarted";
  const state = replay(saga, id, events.slice(0, rejected ? seq + 1 : seq));
  const label = definitionLabel(saga, state.version, state.fingerprint);
  const outline = reread(() => readCatalog(bus, label)).then((entry) => entry?.outline);
  if (seq !== undefined) {
    return describe({ state, attempts: [], pauses: noPauses, now: events[seq - 1]?.at ?? 0 }, await outline, Infinity);
  }
  const commands = [...new Set(state.tasks.flatMap((task) => (isOpen(task) && task.command) || []))];
  const [steps, engines, participants, pauses] = await Promise.all([
    outline,
    engine && !state.end ? findEngines(bus) : [],
    commands.length > 0 ? findParticipants(bus, commands) : [],
    state.end ? noPauses : findPauses(bus),
  ]);
  const moment = { state, attempts: journal.attempts, pauses, now: Date.now() };
  const warnAfterMs = engines.find(({ id }) => id === engine)?.warnAfterMs ?? defaultWarnAfterMs;
  const listeners = commands.map((command): Listener => {
    if (participants.some(({ commands }) => commands.includes(command))) return { command, listening: "yes" };
    const unheard = errorsOf(moment).some(
      ({ step, code }) =>
        code === "unheard" && state.tasks.some((task) => task.step === step && task.command === command),
    );
    return { command, listening: unheard ? "no" : "unknown" };
  });
  const explanation = { ...describe(moment, steps, warnAfterMs), listeners, engine };
  const flow = await explainFlow(bus, state, pauses, explanation, journal.line);
  const migration = events.findLast((event) => event.type === "migrated");
  if (migration) explanation.headline += `; migrated ${span(moment.now - migration.at)} ago ${lineOf(migration).note}`;
  const erasure = erasureIn(events);
  if (erasure) {
    const { by, reason, at } = erasure;
    explanation.headline += `; its payloads were erased ${span(moment.now - at)} ago by ${by}: ${reason}`;
  }
  return { ...explanation, ...flow, next: (engine && flow.next) || adviceFor(explanation, state) };
}

function describe(moment: Moment, outline: readonly Outline[] | undefined, warnAfterMs: number): Explanation {
  const { state, pauses, now } = moment;
  const effects = pending(state);
  const summary = summaryOf(state, effects);
  const stalled = isStalled(summary, now, warnAfterMs);
  const unpaused = activeDeadline(state) ?? Infinity;
  const deadlineAt = unpaused + deadlinePausedMs(pauses, state, unpaused);
  const dueAt = effects.reduce(
    (first, effect) =>
      "task" in effect && effect.task
        ? Math.min(first, effect.dueAt + pausedMs(pauses, state.saga, effect.task))
        : first,
    deadlineAt,
  );
  const standing = ["done", "settling", "interrupted", "undoing"];
  const holding = state.tasks.filter(({ kind, phase }) => kind === "compensable" && standing.includes(phase));
  const errors = errorsOf(moment);
  const steps = stepViews(outline, moment);
  const fallsBack = (step: string): true | undefined => leavesOf(steps).find((view) => view.step === step)?.fallsBack;
  return {
    ...fullAnswerOf(state),
    headline: headlineOf(state, stalled, span(now - summary.since)),
    stalled,
    held: state.halt?.cause === "definition",
    lost: isLost(state),
    committed: state.committed,
    since: summary.since,
    steps,
    stuckSteps: state.tasks
      .filter((task) => task.stuck)
      .map((task) => ({
        step: task.step,
        op: opOf(task),
        pivot: task.kind === "pivot",
        fallsBack: fallsBack(task.step),
      })),
    lastError: errors.find(({ step }) => step === summary.step) ?? errors[0],
    holding: state.end ? [] : holding.map(({ step }) => step),
    listeners: [],
    deadlineAt: deadlineAt === Infinity ? undefined : deadlineAt,
    nextDeadlineAt: dueAt === Infinity ? undefined : dueAt,
  };
}

/** The latest error of each step that is not finished. */
function errorsOf({ state, attempts }: Moment): NonNullable<Explanation["lastError"]>[] {
  const errors = state.tasks.filter(isOpen).flatMap(({ step, stuck, lastError, deferred }) => {
    const live = attempts.find((flight) => flight.step === step);
    const latest = live?.lastError
      ? { message: live.lastError, code: live.lastCode ?? "failed", at: live.lastErrorAt ?? 0 }
      : lastError;
    // An error from before the participant answered `pending` is over.
    const error = stuck ?? (deferred ? undefined : latest);
    return error ? [{ step, message: error.message, code: error.code, at: error.at }] : [];
  });
  const { halt } = state;
  return halt ? [{ step: halt.step, message: halt.message, code: halt.code, at: halt.at }, ...errors] : errors;
}

function headlineOf(state: SagaState, stalled: boolean, age: string): string {
  const { end, halt, failure, startedAt } = state;
  const cause = failure && `${failure.code} at ${failure.step}`;
  if (end) return `${end.status} ${age} ago, after ${span(end.at - startedAt)}${cause ? `: ${cause}` : ""}`;
  if (halt?.cause === "lost") return `stuck for ${age}: its journal is not whole`;
  if (halt?.cause === "definition") return `held for ${age}: its definition is not loaded`;
  if (halt) return `stuck for ${age}: the saga's own code failed`;
  const task = presentTask(state);
  if (task?.stuck) {
    const others = state.tasks.filter(({ stuck }) => stuck).length - 1;
    const what =
      task.phase === "settling"
        ? `the outcome of ${task.step} is unknown`
        : task.phase === "undoing" || task.kind === "undoOnly"
          ? `${task.step} could not be undone`
          : `${task.step} could not be finished`;
    return `stuck for ${age}: ${what}${others > 0 ? `, and ${others} more` : ""}`;
  }
  const where = task ? ` at ${task.step}` : "";
  if (stalled) return `stalled for ${age}${where}${cause ? `, compensating for ${cause}` : ""}`;
  return cause ? `compensating for ${cause}` : `running for ${age}${where}`;
}
