import { hasArrived } from "../../core/answer.js";
import type { SagaState } from "../../core/state.js";

interface Waiter {
  state: SagaState;
  readonly until: string | undefined;
  readonly timer: NodeJS.Timeout;
  readonly resolve: (state: SagaState) => void;
}

/** Callers who wait for a saga to end, get stuck or finish a step. They need no actor to be awake. */
export class Waiters {
  readonly #byKey = new Map<string, Set<Waiter>>();
  #closed = false;

  wait(key: string, state: SagaState, waitMs: number, until: string | undefined): Promise<SagaState> {
    return new Promise((resolve) => {
      if (this.#closed) return resolve(state);
      const waiter: Waiter = {
        state,
        until,
        resolve,
        timer: setTimeout(() => this.#release(key, waiter), waitMs),
      };
      this.#byKey.set(key, (this.#byKey.get(key) ?? new Set<Waiter>()).add(waiter));
    });
  }

  notify(key: string, state: SagaState): void {
    const waiters = this.#byKey.get(key);
    if (!waiters) return;
    for (const waiter of waiters) {
      waiter.state = state;
      if (hasArrived(state, waiter.until)) this.#release(key, waiter);
    }
  }

  /** Answers everyone early. The gateway takes the rest of each wait to the next owner. */
  close(): void {
    this.#closed = true;
    for (const [key, waiters] of this.#byKey) for (const waiter of waiters) this.#release(key, waiter);
  }

  #release(key: string, waiter: Waiter): void {
    const waiters = this.#byKey.get(key);
    waiters?.delete(waiter);
    if (waiters?.size === 0) this.#byKey.delete(key);
    clearTimeout(waiter.timer);
    waiter.resolve(waiter.state);
  }
}
