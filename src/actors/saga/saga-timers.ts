import type { SagaInput } from "../../core/inputs.js";
import { type Effect, pending } from "../../core/pending.js";
import type { SagaState } from "../../core/state.js";
import { dueAtOf, expiryOf, firstTimer, type Outage, stillOwed } from "../../core/timers.js";
import type { PartitionStore } from "../../persistence/partition-store.js";
import type { EngineContext } from "../context.js";

const woke: SagaInput = { type: "woke" };

/** Says when the waits, sleeps and deadlines of one partition's sagas are due, leaving out pauses and outages. */
export class SagaTimers {
  readonly #context: EngineContext;
  /** Those that earlier owners noted, and the time from the last one's last sign until this one began to serve. */
  readonly #inherited: readonly Outage[];
  /** Sagas with a paused timer, which have to be looked at again after a resume. */
  readonly #paused = new Set<string>();
  readonly #marking: NodeJS.Timeout;
  readonly #unwatch: () => void;

  constructor(context: EngineContext, { log, entries }: PartitionStore, wake: (key: string) => void) {
    const to = Date.now();
    this.#context = context;
    const { outages = [], servedAt = to } = log.checkpoint;
    this.#inherited = [...outages, { from: Math.min(servedAt, to), to }];
    this.#unwatch = context.flow.pauses.onChange(() => {
      for (const key of this.#paused) wake(key);
      this.#paused.clear();
    });
    // An idle log would not tell the next owner when the outage began.
    this.#marking = setInterval(() => {
      if (entries.size === 0 || log.trouble) return;
      // After a thaw, this timer may fire before the one that notices the outage.
      context.outages.check();
      const now = Date.now();
      log.writeCheckpoint({ servedAt: now, outages: stillOwed(this.#outages(), now) }).catch(() => {});
    }, context.bus.timings.markServedEveryMs);
  }

  /** When the saga next needs waking for a timer. */
  nextAt(key: string, state: SagaState, effects: readonly Effect[]): number {
    const { pauses } = this.#context.flow.pauses;
    const isPaused = (effect: Effect): boolean =>
      effect.type === "timer" && dueAtOf(state, effect, pauses) === Infinity;
    if (pauses.size > 0 && effects.some(isPaused)) this.#paused.add(key);
    return firstTimer(state, effects, pauses)?.dueAt ?? Infinity;
  }

  /** What a woken saga is told. It is asked in the saga's turn, since a message before it may have ended the wait. */
  readonly dueInput = (state: SagaState): SagaInput => {
    const { flow } = this.#context;
    const timer = firstTimer(state, pending(state), flow.pauses.pauses);
    const now = Date.now();
    return timer && timer.dueAt <= now ? expiryOf(timer, this.#outages(), now) : woke;
  };

  stop(): void {
    this.#unwatch();
    clearInterval(this.#marking);
  }

  #outages(): Outage[] {
    return [...this.#inherited, ...this.#context.outages.recent];
  }
}
