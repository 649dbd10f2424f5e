import type { Bus } from "../../transport/bus.js";

const checkEveryMs = 250;
const maxPauseMs = 1500;
const maxDriftMs = 1000;

export type OutageKind = "reconnected" | "paused" | "clockStepped" | "journal";

/**
 * Notices when the engine itself was away: cut off from NATS or its log, frozen, or under a clock that jumped. Time that passed
 * then is not held against participants or other engines.
 */
export class Outages {
  /** Rises with the end of each outage. */
  epoch = 0;
  /** On the wall clock. */
  endedAt = 0;
  readonly #listeners = new Set<(kind: OutageKind) => void>();
  readonly #timer = setInterval(() => this.check(), checkEveryMs);
  readonly #unwatch: () => void;
  #checkedAt = performance.now();
  #offsetMs = Date.now() - performance.now();

  constructor(bus: Bus) {
    this.#unwatch = bus.onConnectionChange((connected) => connected && this.ended("reconnected"));
  }

  /** Call before acting on a timer: after a thaw, that timer may well fire before ours. */
  check(): void {
    const now = performance.now();
    const offsetMs = Date.now() - now;
    const stepped = Math.abs(offsetMs - this.#offsetMs) > maxDriftMs;
    const paused = now - this.#checkedAt > maxPauseMs;
    this.#checkedAt = now;
    this.#offsetMs = offsetMs;
    if (stepped || paused) this.ended(stepped ? "clockStepped" : "paused");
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

  ended(kind: OutageKind): void {
    this.epoch++;
    this.endedAt = Date.now();
    for (const listener of this.#listeners) listener(kind);
  }
}
