import { aborted, stopSignal } from "./exit.js";

export interface Lifetime {
  /** Aborts on SIGINT or SIGTERM. */
  readonly signal: AbortSignal;
  /** Has `action` run when the work is over, however that came about. The last one deferred runs first. */
  readonly defer: (action: () => unknown) => void;
}

/** Runs a command that stays up. Being stopped is no failure, even halfway through starting. */
export async function withLifetime(work: (lifetime: Lifetime) => Promise<void>): Promise<void> {
  const signal = stopSignal();
  const deferred: (() => unknown)[] = [];
  const errors: unknown[] = [];
  try {
    await work({ signal, defer: (action) => deferred.unshift(action) });
  } catch (error) {
    if (!signal.aborted) errors.push(error);
  }
  for (const action of deferred) {
    try {
      await action();
    } catch (error) {
      errors.push(error);
    }
  }
  if (errors.length > 0) throw errors[0];
}

/** Stops waiting for work that cannot be interrupted itself. */
export function unlessAborted<T>(signal: AbortSignal, work: Promise<T>): Promise<T> {
  return Promise.race([work, aborted(signal).then(() => Promise.reject(signal.reason))]);
}
