import { setTimeout as sleep } from "node:timers/promises";
import type { Client } from "../client/client.js";
import { readJournal } from "../operator/journal.js";
import type { Bus } from "../transport/bus.js";
import { printable } from "./render/output.js";

const firstPauseMs = 200;
const maxPauseMs = 2000;

/**
 * Tells of each failed attempt while `skald start` waits, since the step is tried again until its time is up.
 * Returns a function that ends this.
 */
export function tellOfErrors(bus: Bus, client: Client, saga: string, id: string): () => void {
  const stopping = new AbortController();
  const { signal } = stopping;
  let told = 0;
  const look = async (): Promise<void> => {
    const { history = [] } = await client.get(saga, id, { history: true });
    const failures = history.filter(({ type }) => type === "attemptFailed");
    if (failures.length <= told) return;
    // A caller who may not read journals learns only the cause's code.
    const { events } = await readJournal(bus, saga, id).catch(() => ({ events: [] }));
    const messages = events.flatMap((event) => (event.type === "attemptFailed" ? [event.message] : []));
    for (; told < failures.length && !signal.aborted; told++) {
      const { step, code } = failures[told] ?? {};
      console.error(printable(`${step} failed, and is tried again until its time is up: ${messages[told] ?? code}`));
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
