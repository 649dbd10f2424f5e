import { setTimeout as sleep } from "node:timers/promises";

type Repeat = boolean | "atOnce";

export interface RetryPolicy {
  /** Hears of every failure, the first as number 1. Says whether another attempt can help, and whether it needs no pause. */
  mayRepeat(error: unknown, failures: number): Repeat | Promise<Repeat>;
  /** No attempt begins later than this after the first. Default: no limit. */
  readonly forMs?: number;
  /** Ends the attempts with its reason. */
  readonly signal?: AbortSignal;
  readonly firstPauseMs?: number;
  readonly maxPauseMs?: number;
  /** Whether a pause keeps the process alive. Default: it does. */
  readonly ref?: boolean;
}

/** Repeats a request with pauses that double, and that vary so that callers who failed together do not return together. */
export async function retry<T>(attempt: () => Promise<T>, policy: RetryPolicy): Promise<T> {
  const { mayRepeat, forMs = Infinity, signal, firstPauseMs = 50, maxPauseMs = 1000, ref } = policy;
  const giveUpAt = performance.now() + forMs;
  for (let failures = 1, pauseMs = firstPauseMs; ; failures++) {
    signal?.throwIfAborted();
    try {
      return await attempt();
    } catch (error) {
      const repeat = await mayRepeat(error, failures);
      if (!repeat || performance.now() + pauseMs > giveUpAt) throw error;
      if (repeat === "atOnce") continue;
    }
    await sleep(pauseMs * (0.5 + Math.random() / 2), undefined, { signal, ref }).catch(() => {});
    pauseMs = Math.min(2 * pauseMs, maxPauseMs);
  }
}
