import type { Decision } from "./decision.js";
import { findStep, hasItemKeys, itemPrefix, type SagaDefinition, type WaitStep } from "./definition.js";
import { SkaldError } from "./errors.js";
import type { Signalled } from "./inputs.js";
import type { SagaState } from "./state.js";
import { findByStep } from "./step-index.js";

/** Signals for items that are not known yet cannot be checked against them, so they need a bound. */
const maxEarlySignals = 1000;

/** Whether the signal is news. Throws if the saga can no longer use it. */
export function isNewSignal(state: SagaState, { name, signalId }: Signalled): boolean {
  const kept = findByStep(state.signals, name);
  if (kept?.signalId === signalId) return false;
  if (state.end) throw new SkaldError("tooLate", `the saga is ${state.end.status}`);
  if (state.failure) throw new SkaldError("tooLate", "the saga is compensating");
  const task = findByStep(state.tasks, name);
  if (task && task.phase !== "running") throw new SkaldError("tooLate", `the saga no longer waits for ${name}`);
  if (kept) throw new SkaldError("conflict", `signal ${name} has already come, under another signalId`);
  return true;
}

export function waitStepFor(definition: SagaDefinition, name: string): WaitStep {
  const step = findStep(definition, name);
  if (step?.kind === "wait" && hasItemKeys(definition, name)) return step;
  const names = [...definition.paths].filter(([, { kind }]) => kind === "wait").map(([path]) => path);
  const known = names.length > 0 ? `it waits for ${names.join(", ")}` : "it waits for none";
  const hint = step?.kind === "wait" ? "; inside each, name the item, as in sellers[acme].accepted" : "";
  throw new SkaldError("invalid", `saga ${definition.name} has no signal ${name}: ${known}${hint}`);
}

/** Throws unless the steps around the wait, as far as they have started, may still lead to it. */
function requireReachable({ tasks }: SagaState, name: string): void {
  for (const { index } of name.matchAll(/[.[]/g)) {
    const around = findByStep(tasks, name.slice(0, index));
    if (!around) continue;
    const { step, keys, phase } = around;
    if (phase === "skipped") throw new SkaldError("tooLate", `the saga skipped ${step}`);
    const escaped = name.slice(index + 1, name.indexOf("]", index));
    const key = escaped.replace(/%25|%5D/g, decodeURIComponent);
    if (keys && !(keys.includes(key) && name.startsWith(itemPrefix(step, key)))) {
      throw new SkaldError("invalid", `${step} has no item for signal ${name}`);
    }
  }
}

export function onSignal(decision: Decision, definition: SagaDefinition, signal: Signalled): void {
  const { name, signalId, data, parsing, by, reason } = signal;
  const { signals } = decision.state;
  waitStepFor(definition, name);
  const waiting = decision.task(name);
  if (!waiting) requireReachable(decision.state, name);
  if (!waiting && signals.filter(({ step }) => !decision.task(step)).length >= maxEarlySignals) {
    throw new SkaldError("tooLarge", `the saga already keeps ${maxEarlySignals} signals that it does not wait for yet`);
  }
  if (by || reason) decision.emit({ type: "intervened", action: "signal", by, reason, step: name });
  decision.emit({ type: "signalled", step: name, signalId, data, parsing });
}
