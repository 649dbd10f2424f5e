import { hasArrived } from "../../core/answer.js";
import type { SagaState } from "../../core/state.js";
import { stateIn } from "../../persistence/journal.js";
import type { StoredSaga } from "../../persistence/log/records.js";

/** Asked only when the answer is made, so that waiters who are released together do not all hold a decoded state. */
type LastState = () => SagaState;

interface Waiter {
  state: LastState;
  readonly until: string | undefined;
  readonly timer: NodeJS.Timeout;
  readonly resolve: (state: LastState) => void;
}

/** Callers who wait for a saga to end, get stuck or finish a step. They need no actor to be awake. */
export class Waiters {
  readonly #byKey = new Map<string, Set<Waiter>>();
  #closed = false;

  wait(key: string, state: SagaState, waitMs: number, until: string | undefined): Promise<LastState> {
    if (this.#closed) return Promise.resolve(lastStateOf(state));
    // No closure here may name the state, or the timer would keep it alive.
    let resolve!: Waiter["resolve"];
    const released = new Promise<LastState>((given) => {
      resolve = given;
    });
    const timer = setTimeout(() => this.#release(key, waiter), waitMs);
    const waiter: Waiter = { state: lastStateOf(state), until, resolve, timer };
    this.#byKey.set(key, (this.#byKey.get(key) ?? new Set<Waiter>()).add(waiter));
    return released;
  }

  notify(key: string, state: SagaState): void {
    const waiters = this.#byKey.get(key);
    if (!waiters) return;
    for (const waiter of waiters) {
      waiter.state = lastStateOf(state);
      if (hasArrived(state, waiter.until)) this.#release(key, waiter);
    }
  }

  /** Lets go of the state of a saga that has no actor. Its entry may be ahead of the log by the time that it is read. */
  park(key: string, entry: StoredSaga | undefined): void {
    const waiters = this.#byKey.get(key);
    if (waiters && entry) for (const waiter of waiters) waiter.state = stored(entry, entry.journalBytes);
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

function lastStateOf(state: SagaState): LastState {
  return () => state;
}

function stored(entry: StoredSaga, journalBytes: number): LastState {
  return () => stateIn({ key: entry.key, journal: entry.journal.slice(0, journalBytes) });
}
