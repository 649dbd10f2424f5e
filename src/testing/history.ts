// Plays a recorded journal against a definition: feeds in what the world did, and compares what the saga does.

import { readFileSync } from "node:fs";
import { z } from "zod";
import { admit } from "../core/admit.js";
import { toCauseCode } from "../core/causes.js";
import { type Decided, decide } from "../core/decide.js";
import { type Delay, startStep } from "../core/delayed-start.js";
import { messageOf, SkaldError } from "../core/errors.js";
import type { SagaEvent } from "../core/events.js";
import { evolve } from "../core/evolve.js";
import type { Expired, SagaInput } from "../core/inputs.js";
import { fromJsonText, toJsonText } from "../core/json-form.js";
import { type Payload, samePayload } from "../core/payload.js";
import type { Verdict } from "../core/protocol.js";
import { reasonOf } from "../core/reasons.js";
import { prepareRemaking } from "../core/remaking.js";
import { parse } from "../core/schema.js";
import { opOf, type SagaState } from "../core/state.js";
import type { SimulatedSaga } from "./simulated-saga.js";
import { describeEvent, type Story } from "./story.js";

/** The path of a file that holds the output of `skald history --json`, or that output parsed. */
export type HistorySource = string | URL | readonly unknown[];

const History = z
  .array(z.looseObject({ saga: z.string(), id: z.string(), seq: z.number(), type: z.string(), at: z.number() }))
  .min(1);

export function readHistory(source: HistorySource, name: string): { id: string; events: SagaEvent[] } {
  const lines = parse(
    History,
    Array.isArray(source) ? fromJsonText(JSON.stringify(source)) : readJson(source as string | URL),
    "history",
  );
  const [first] = lines as z.infer<typeof History>;
  const events = (lines as z.infer<typeof History>).map(({ saga, id, seq, ...rest }, index) => {
    const event = rest as SagaEvent;
    const refuse = (problem: string): SkaldError => new SkaldError("invalid", `the history ${problem}`);
    if (saga !== name) throw refuse(`is of saga ${saga}, not of ${name}`);
    if (id !== first?.id) throw refuse("holds more than one saga");
    if (seq !== index + 1) throw refuse(`lacks event ${index + 1}`);
    if (index === 0 && event.type !== "started") throw refuse("does not begin with the saga's start");
    if ((event.type === "started" || "command" in event) && event.input === undefined) {
      throw refuse(`lacks the payload of event ${seq}, as that of an erased saga does`);
    }
    return event;
  });
  return { id: first?.id as string, events };
}

function readJson(path: string | URL): unknown {
  try {
    return fromJsonText(new TextDecoder().decode(readFileSync(path)));
  } catch (error) {
    throw new SkaldError("invalid", `cannot read the history: ${messageOf(error)}`);
  }
}

export async function replayHistory(saga: SimulatedSaga, story: Story, recorded: readonly SagaEvent[]): Promise<void> {
  while (saga.journal.length < recorded.length) {
    const index = saga.journal.length;
    const event = recorded[index] as SagaEvent;
    story.now = event.at;
    if (event.type === "migrated") {
      // The steps before a migration mean the same in both versions, so the whole history is played against one.
      const migrated = { ...event, version: saga.state.version, fingerprint: saga.state.fingerprint };
      saga.record([migrated], evolve(saga.state, [migrated]));
      continue;
    }
    let best: Decided = { events: [], state: saga.state };
    let bestCount = 0;
    for (const cause of causesOf(event, recorded[index + 1], saga.state)) {
      const decided = await decideAgain(saga, cause, event, index);
      const differsAt = decided.events.findIndex((today, offset) => !isAlike(today, recorded[index + offset]));
      const count = differsAt < 0 ? decided.events.length : differsAt;
      if (best.events.length === 0 || count > bestCount) [best, bestCount] = [decided, count];
    }
    saga.record(best.events.slice(0, bestCount), best.state);
    if (bestCount === 0 || bestCount < best.events.length) {
      const [before, today] = [recorded[index + bestCount], best.events[bestCount]];
      throw divergence(index + bestCount, `recorded  ${inFull(before, today)}\n  today     ${inFull(today, before)}`);
    }
  }
}

/** Replies and signals were journaled as their schemas parsed them, so only the start's input is parsed again. */
async function decideAgain(saga: SimulatedSaga, cause: SagaInput, event: SagaEvent, index: number): Promise<Decided> {
  const { state, limits } = saga;
  const definition = event.type === "halted" && event.cause === "definition" ? undefined : saga.definition;
  // The engine that wrote the history may have had shorter time limits.
  const timer = cause.type === "expired" && saga.effects.find((due) => "task" in due && due.task?.step === cause.step);
  const now = timer && "dueAt" in timer ? Math.max(event.at, timer.dueAt) : event.at;
  try {
    if (definition) await prepareRemaking(definition, state);
    const input = cause.type === "start" ? await admit(definition, state, cause) : cause;
    return decide({ ...limits, definition }, state, input, now);
  } catch (error) {
    throw divergence(index, `recorded  ${describeEvent(event)}\n  today     refused: ${messageOf(error)}`);
  }
}

function divergence(index: number, sides: string): Error {
  return new Error(`the definition and the history differ at event ${index + 1}\n  ${sides}`);
}

/** The words for an event, and the fields in which it differs from its counterpart. */
function inFull(event: SagaEvent | undefined, other: SagaEvent | undefined): string {
  if (!event) return "nothing more";
  const words = describeEvent(event);
  return other && words === describeEvent(other) ? toJsonText(essence(event)) : words;
}

/** What may have happened to the saga for a decision to begin with this event. */
function causesOf(event: SagaEvent, next: SagaEvent | undefined, state: SagaState): SagaInput[] {
  const step = "step" in event ? event.step : undefined;
  const task = state.tasks.find((candidate) => candidate.step === step);
  const op = task && opOf(task);
  const parsing = "parsing" in event ? event.parsing : undefined;
  const replied = (reply: Verdict | { outcome: "pending" }): SagaInput[] =>
    task && op ? [{ type: "replied", key: task.key, op, reply, parsing }] : [];
  const expired: Expired = { type: "expired", step };
  switch (event.type) {
    case "started": {
      const { runId, input, sent = input, ref, trace } = event;
      const delay = next?.type === "stepStarted" && next.step === startStep ? (next.input as Delay) : undefined;
      return [{ type: "start", runId, input: sent, sent, ref, trace, delay }];
    }
    case "stepDone":
      if (task?.kind === "queue") return [{ type: "turnCame" }];
      return task?.kind === "sleep" ? [expired] : replied({ outcome: "done", output: event.output });
    case "stepUndone":
      return replied({ outcome: "done" });
    case "stepRejected":
      return replied({ outcome: "rejected", code: event.code, data: event.data });
    case "stepFenced":
      return replied({ outcome: "fenced" });
    case "stepDeferred":
      return replied({ outcome: "pending" });
    case "attemptFailed":
      return task && op ? [{ type: "failed", key: task.key, op, attempt: event.attempt, message: event.message }] : [];
    case "stepExtended":
      return task ? [{ ...expired, extendByMs: Math.max(1, event.limitMs - task.limitMs) }] : [];
    case "stepSkipped":
      return task ? [expired] : [];
    case "stepStuck": {
      const { code, message } = reasonOf(event);
      if (code === "rejected") return replied({ outcome: "rejected", code: "its recorded code" });
      if (code === "fenced") return replied({ outcome: "fenced" });
      if (!task || !op) return [expired];
      return [
        expired,
        { type: "failed", key: task.key, op, attempt: 0, message, code: toCauseCode(code), final: true },
      ];
    }
    case "letterRaised":
      return [expired, { type: "expired" }];
    case "letterSent":
      return [{ type: "letterSent", letterId: event.letterId }];
    case "signalled":
      return [{ type: "signal", name: event.step, signalId: event.signalId, data: event.data, parsing }];
    case "intervened": {
      const { action, by, reason, requestId } = event;
      if (action === "signal")
        return next ? causesOf(next, undefined, state).map((input) => ({ ...input, by, reason })) : [];
      if (action !== "resolve") return [{ type: action, by, reason, step, requestId }];
      const done = next?.type === "stepDone" ? { output: next.output, parsing: next.parsing } : {};
      return [
        {
          type: action,
          by,
          reason,
          step,
          requestId,
          verdict: next?.type === "stepFenced" ? "failed" : "done",
          ...done,
        },
      ];
    }
    case "halted":
      if (event.cause === "definition") return [{ type: "woke" }];
      if (event.reasonCode === "runaway") return [{ type: "ranAway", step, message: event.message }];
      return reasonOf(event).code === "crashed" ? [{ type: "crashed", message: event.message }] : [];
    case "resumed":
      return [{ type: "woke" }];
    default:
      return [];
  }
}

function isAlike(today: SagaEvent, recorded: SagaEvent | undefined): boolean {
  return recorded !== undefined && samePayload(essence(today), essence(recorded));
}

/**
 * Times, wording and version numbers may change without a change in what the saga does. A sleep's length or date may not.
 * What a request notes of its own result is told again by the events that follow it.
 */
function essence(event: SagaEvent): Payload {
  const { at, message, reasonCode, parsing, version, fingerprint, limitMs, verdict, result, why, ...rest } =
    event as Record<string, unknown>;
  return fromJsonText(
    toJsonText(rest.kind === "sleep" && rest.input === undefined ? { ...rest, limitMs } : rest),
  ) as Payload;
}
