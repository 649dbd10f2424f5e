/**
 * A value, or a promise of it. The barrier waits only where a handler, schema or driver does, so that a synchronous
 * handler costs no promise, and no other code can run in the middle of its SQLite transaction.
 */
export type MaybePromise<T> = T | PromiseLike<T>;

export function isPromise<T>(value: MaybePromise<T>): value is PromiseLike<T> {
  return typeof (value as PromiseLike<T> | undefined)?.then === "function";
}

export function andThen<T, U>(value: MaybePromise<T>, next: (value: T) => MaybePromise<U>): MaybePromise<U> {
  return isPromise(value) ? value.then(next) : next(value);
}

/** Runs `work`, and gives what it throws or rejects with to `recover`. */
export function orElse<T>(work: () => MaybePromise<T>, recover: (error: unknown) => T): MaybePromise<T> {
  try {
    const result = work();
    return isPromise(result) ? result.then(undefined, recover) : result;
  } catch (error) {
    return recover(error);
  }
}

/** Stops waiting for `work` after a time. It cannot stop the work itself. `what` names the work, or makes the error. */
export function within<T>(
  work: PromiseLike<T>,
  timeoutMs: number,
  what: string | ((timeoutMs: number) => Error),
): Promise<T> {
  return new Promise((resolve, reject) => {
    const giveUp = (): void =>
      reject(typeof what === "string" ? new Error(`${what} took more than ${timeoutMs} ms`) : what(timeoutMs));
    const timer = setTimeout(giveUp, Math.min(timeoutMs, 2 ** 31 - 1));
    Promise.resolve(work)
      .then(resolve, reject)
      .finally(() => clearTimeout(timer));
  });
}

/** Stops waiting for `work` once the signal aborts, and rejects with its reason. It cannot stop the work itself. */
export function unlessAborted<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  return new Promise((resolve, reject) => {
    const giveUp = (): void => reject(signal?.reason);
    if (signal?.aborted) giveUp();
    signal?.addEventListener("abort", giveUp);
    work.then(resolve, reject).finally(() => signal?.removeEventListener("abort", giveUp));
  });
}

/** Resolves once all that is ready to run has run, and before any timer or socket is looked at. */
export function endOfTurn(): Promise<void> {
  return new Promise((resolve) => queueMicrotask(() => process.nextTick(resolve)));
}
