import type { Outage } from "../../core/timers.js";
import type { Bus } from "../../transport/bus.js";

const checkEveryMs = 250;
const maxPauseMs = 1500;
const maxDriftMs = 1000;
const maxRecent = 64;

export type OutageKind = "reconnected" | "frozen" | "clockStepped" | "journal";

/**
 * Notices when the engine itself was away: cut off from NATS or its log, frozen, or under a clock that jumped. Time that passed
 * then is not held against participants or other engines.
 */
export class Outages {
  /** How many have ended. */
  count = 0;
  /** On the wall clock. */
  endedAt = 0;
  /** The latest, oldest first. */
  readonly recent: Outage[] = [];
  readonly #listeners = new Set<(kind: OutageKind) => void>();
  readonly #timer = setInterval(() => this.check(), checkEveryMs);
  readonly #unwatch: () => void;
  #checkedAt = performance.now();
  #offsetMs = Date.now() - performance.now();

  constructor(bus: Bus) {
    let droppedAt = performance.now();
    this.#unwatch = bus.onConnectionChange((connected) => {
      if (connected) this.ended("reconnected", droppedAt);
      else droppedAt = performance.now();
    });
  }

  /** Call before acting on a timer: after a thaw, that timer may well fire before ours. */
  check(): void {
    const now = performance.now();
    const offsetMs = Date.now() - now;
    const stepped = Math.abs(offsetMs - this.#offsetMs) > maxDriftMs;
    const checkedAt = this.#checkedAt;
    const frozen = now - checkedAt > maxPauseMs;
    this.#checkedAt = now;
    this.#offsetMs = offsetMs;
    if (stepped || frozen) this.ended(stepped ? "clockStepped" : "frozen", checkedAt);
  }

  /** Returns a function that ends the calls. */
  onEnd(listener: (kind: OutageKind) => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  stop(): void {
    clearInterval(this.#timer);
    this.#unwatch();
  }

  /** `since` is on the monotonic clock. */
  ended(kind: OutageKind, since: number): void {
    this.count++;
    this.endedAt = Date.now();
    const outage = { from: this.endedAt - Math.round(performance.now() - since), to: this.endedAt };
    // Every partition reports an outage of the journal, and the repeats must not push earlier ones out.
    const last = this.recent.at(-1);
    if (last && outage.from <= last.to)
      this.recent.splice(-1, 1, { from: Math.min(last.from, outage.from), to: outage.to });
    else if (this.recent.push(outage) > maxRecent) this.recent.shift();
    for (const listener of this.#listeners) listener(kind);
  }
}
