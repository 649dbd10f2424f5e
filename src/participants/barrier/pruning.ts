import { setTimeout as sleep } from "node:timers/promises";
import { commandName } from "../../core/contract.js";
import { messageOf } from "../../core/errors.js";
import type { Bus } from "../../transport/bus.js";
import { ask } from "../../transport/wire.js";
import type { Participant } from "../implement.js";
import type { RowRef } from "../stores/store.js";

export interface PruneOptions {
  readonly keepMs: number;
  readonly now?: () => number;
  readonly signal?: AbortSignal;
}

const pageSize = 500;
const answerWithinMs = 5000;
/** Leaves the database and the engine to their real work between pages. */
const pauseMs = 20;

/** Prunes now and then until the signal ends it. Replicas need not agree: their passes only repeat each other. */
export async function keepPruning(
  bus: Bus,
  participant: Participant,
  everyMs: number,
  options: PruneOptions & { signal: AbortSignal },
): Promise<void> {
  const { signal } = options;
  while (!signal.aborted) {
    try {
      await sleep(Math.min(everyMs * (0.5 + Math.random()), 2 ** 31 - 1), undefined, { signal, ref: false });
      await prune(bus, participant, options);
    } catch (error) {
      if (signal.aborted) return;
      bus.logger.warn({ participant: participant.name, error: messageOf(error) }, "the barrier could not be pruned");
    }
  }
}

/** One pass: deletes the rows that were marked long enough ago, and marks those whose saga has ended since. */
export async function prune(bus: Bus, { contract, store }: Participant, options: PruneOptions): Promise<void> {
  const { keepMs, now = Date.now, signal } = options;
  const { namespace } = bus.subjects;
  /** A saga that no engine answers for keeps its rows, and must not keep the others'. */
  const unanswered = new Map<string, unknown>();
  for (const command of Object.values(contract).map(commandName)) {
    while ((await store.rows.deleteEnded(command, namespace, now() - keepMs, pageSize)) === pageSize) {
      await sleep(pauseMs, undefined, { signal });
    }
    for await (const page of store.rows.unended(command, namespace, pageSize)) {
      for (const saga of new Set(page.map((row) => row.saga))) {
        signal?.throwIfAborted();
        if (unanswered.has(saga)) continue;
        const rows = page.filter((row) => row.saga === saga);
        const keys = await endedKeys(bus, saga, rows).catch((error) => void unanswered.set(saga, error));
        if (keys?.length) await store.rows.markEnded(command, keys, now());
      }
      await sleep(pauseMs, undefined, { signal });
    }
  }
  for (const [saga, error] of unanswered) {
    bus.logger.warn({ saga, error: messageOf(error) }, "barrier rows are kept, since no engine said which have ended");
  }
}

/** By key, not by id: a new run under the same id may write its rows while the answer is on its way. */
async function endedKeys(bus: Bus, saga: string, rows: readonly RowRef[]): Promise<string[]> {
  const ids = [...new Set(rows.map((row) => row.id))];
  const answer = await ask<{ ended: string[] }>(bus, bus.subjects.ended(saga), { ids }, answerWithinMs);
  if (!Array.isArray(answer.ended)) throw new Error("the answer has no list of ended sagas");
  const ended = new Set(answer.ended);
  return rows.filter((row) => ended.has(row.id)).map((row) => row.key);
}
