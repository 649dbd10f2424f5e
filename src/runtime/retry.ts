import { setTimeout as sleep } from "node:timers/promises";

export interface RetryPolicy {
  /** Hears of every failure, and says whether another attempt can help. */
  mayRepeat(error: unknown): boolean;
  /** No attempt begins later than this after the first. Default: no limit. */
  readonly forMs?: number;
  /** Ends the attempts with its reason. */
  readonly signal?: AbortSignal;
  readonly firstPauseMs?: number;
  readonly maxPauseMs?: number;
}

/** Repeats a request with pauses that double, and that vary so that callers who failed together do not return together. */
export async function retry<T>(attempt: () => Promise<T>, policy: RetryPolicy): Promise<T> {
  const { mayRepeat, forMs = Infinity, signal, firstPauseMs = 50, maxPauseMs = 1000 } = policy;
  const giveUpAt = performance.now() + forMs;
  for (let pauseMs = firstPauseMs; ; pauseMs = Math.min(2 * pauseMs, maxPauseMs)) {
    signal?.throwIfAborted();
    try {
      return await attempt();
    } catch (error) {
      if (!mayRepeat(error) || performance.now() + pauseMs > giveUpAt) throw error;
    }
    await sleep(pauseMs * (0.5 + Math.random() / 2), undefined, { signal }).catch(() => {});
  }
}
