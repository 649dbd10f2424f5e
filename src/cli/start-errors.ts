import { setTimeout as sleep } from "node:timers/promises";
import type { Attempts } from "../actors/delivery/command-delivery.js";
import type { Client } from "../client/client.js";
import type { CauseCode } from "../core/causes.js";
import { replay } from "../core/evolve.js";
import { pending } from "../core/pending.js";
import type { SagaState } from "../core/state.js";
import { readJournal } from "../operator/journal.js";
import type { Bus } from "../transport/bus.js";
import { printable } from "./render/output.js";

const firstPauseMs = 200;
const maxPauseMs = 2000;
/** An exception that comes again after this time is no passing one. */
const lastingMs = 2000;
/** An op whose time is up this soon is worth waiting for. */
const soonMs = 10_000;
/** The causes that mean a bug in a handler, where the others are ways to wait. */
const bugCodes: readonly (CauseCode | undefined)[] = ["threw", "invalid", "tooLarge"];

/**
 * Tells of each failed attempt while `skald start` waits, since the step is tried again until its time is up.
 * `onLasting` hears of a step whose handler keeps failing, with that time far off. Returns a function that ends this.
 */
export function tellOfErrors(
  bus: Bus,
  client: Client,
  saga: string,
  id: string,
  onLasting?: (step: string) => void,
): () => void {
  const stopping = new AbortController();
  const { signal } = stopping;
  let told = 0;
  /** The time of the first error that this command saw of each op. That one may be of code that has been mended since. */
  const firstErrorAt = new Map<string, number>();
  const look = async (): Promise<void> => {
    const { history = [] } = await client.get(saga, id, { history: true });
    const failures = history.filter(({ type }) => type === "attemptFailed");
    if (failures.length <= (onLasting ? 0 : told)) return;
    // A caller who may not read journals learns only the cause's code.
    const { events, attempts } = await readJournal(bus, saga, id).catch(() => ({ events: [], attempts: [] }));
    const messages = events.flatMap((event) => (event.type === "attemptFailed" ? [event.message] : []));
    for (; told < failures.length && !signal.aborted; told++) {
      const { step, code } = failures[told] ?? {};
      console.error(printable(`${step} failed, and is tried again until its time is up: ${messages[told] ?? code}`));
    }
    if (!onLasting) return;
    for (const { step, op, lastErrorAt = 0 } of failingIn(replay(saga, id, events), attempts)) {
      const since = firstErrorAt.get(`${op} ${step}`) ?? lastErrorAt;
      firstErrorAt.set(`${op} ${step}`, since);
      if (lastErrorAt - since >= lastingMs && !signal.aborted) return onLasting(step);
    }
  };
  const watch = async (): Promise<void> => {
    for (let pauseMs = firstPauseMs; ; pauseMs = Math.min(1.25 * pauseMs, maxPauseMs)) {
      await sleep(pauseMs, undefined, { signal });
      // The wait itself reports an engine that does not answer.
      await look().catch(() => {});
    }
  };
  watch().catch(() => {});
  return () => stopping.abort();
}

/** By the engine's own count, since a journal does not record an error that repeats. */
function failingIn(state: SagaState, attempts: readonly Attempts[]): Attempts[] {
  return pending(state).flatMap((effect) => {
    if (effect.type !== "send" || effect.dueAt < Date.now() + soonMs || effect.task.deferred) return [];
    return attempts.filter(({ step, lastCode }) => step === effect.task.step && bugCodes.includes(lastCode));
  });
}
