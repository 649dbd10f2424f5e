import Denque from "denque";
import { memoryBudget } from "../../runtime/memory.js";

export interface Sleeper {
  /** What it is charged at present. Kept by `AwakeMemory`. */
  bytes: number;
  /** The same, for the message that it is deciding on. */
  inputBytes: number;
  /** Whether it has had leave to decide, and has not finished. Kept by `AwakeMemory`. */
  deciding: boolean;
  /** Whether its journal is short enough to be woken beyond the share. */
  readonly isSmall: boolean;
  /** Gives it its actor. */
  wake(): void;
  /** Stops its actor, which has no message. */
  evict(): void;
}

/**
 * Keeps the decoded state of one partition's sagas within its share. Idle actors give way, and when none is left,
 * sagas wake and decide in the order that they asked. Nothing can deadlock: one saga may always go on, and it waits
 * only for the log.
 */
export class AwakeMemory {
  bytes = 0;
  readonly #partitions: number;
  /** Longest idle first. */
  readonly #idle = new Set<Sleeper>();
  readonly #toWake = new Set<Sleeper>();
  readonly #smallToWake = new Set<Sleeper>();
  /** The small saga that is awake beyond the share. A large one that is never idle would otherwise keep all others asleep. */
  #beyondShare: Sleeper | undefined;
  readonly #toDecide = new Denque<readonly [Sleeper, () => void]>();
  #inputBytes = 0;
  #deciding = 0;
  #turnIsDue = false;
  #closed = false;

  constructor(partitions: number) {
    this.#partitions = partitions;
  }

  get isFull(): boolean {
    return this.bytes >= memoryBudget.awake / this.#partitions;
  }

  wake(saga: Sleeper): void {
    if (this.#toWake.size === 0 && this.#makeRoom()) saga.wake();
    else {
      this.#toWake.add(saga);
      if (saga.isSmall) this.#smallToWake.add(saga);
    }
    this.#runSoon();
  }

  /** A decision can make a saga of any size, so each needs leave. Returns a promise only if it has to wait. */
  mayDecide(saga: Sleeper): Promise<void> | undefined {
    if (this.#toDecide.isEmpty() && this.#hasRoomToDecide()) return this.#begin(saga);
    this.#runSoon();
    return new Promise((resolve) => this.#toDecide.push([saga, resolve]));
  }

  charge(saga: Sleeper, bytes: number): void {
    this.bytes += bytes - saga.bytes;
    saga.bytes = bytes;
    this.#runSoon();
  }

  /** A message that waited is decoded at its leave, and is held from then on. This keeps others from getting leave. */
  chargeInput(saga: Sleeper, bytes: number): void {
    this.#inputBytes += bytes - saga.inputBytes;
    saga.inputBytes = bytes;
    this.#runSoon();
  }

  finished(saga: Sleeper): void {
    this.chargeInput(saga, 0);
    if (saga.deciding) this.#deciding--;
    saga.deciding = false;
  }

  idle(saga: Sleeper): void {
    this.#idle.add(saga);
    this.#giveWay(saga);
  }

  busy(saga: Sleeper): void {
    this.#idle.delete(saga);
  }

  stopped(saga: Sleeper): void {
    this.#idle.delete(saga);
    this.#giveWay(saga);
    this.charge(saga, 0);
    this.finished(saga);
  }

  close(): void {
    this.#closed = true;
    this.#toWake.clear();
    this.#smallToWake.clear();
    this.#toDecide.clear();
  }

  #giveWay(saga: Sleeper): void {
    if (this.#beyondShare !== saga) return;
    this.#beyondShare = undefined;
    this.#runSoon();
  }

  #wakeWaiting(): void {
    for (const saga of this.#toWake) {
      if (!this.#makeRoom()) break;
      this.#wakeNow(saga);
    }
  }

  #wakeBeyondShare(): void {
    const [small] = this.#smallToWake;
    if (!small || this.#beyondShare) return;
    // The last one may be idle now, and they must not pile up.
    this.#makeRoom();
    this.#beyondShare = small;
    this.#wakeNow(small);
  }

  #wakeNow(saga: Sleeper): void {
    this.#toWake.delete(saga);
    this.#smallToWake.delete(saga);
    saga.wake();
  }

  #begin(saga: Sleeper): undefined {
    saga.deciding = true;
    this.#deciding++;
  }

  #hasRoomToDecide(): boolean {
    return this.#makeRoom() || this.#deciding === 0;
  }

  #makeRoom(): boolean {
    const share = memoryBudget.awake / this.#partitions - this.#inputBytes;
    if (this.bytes < share) return true;
    for (const saga of this.#idle) {
      saga.evict();
      if (this.bytes < share) return true;
    }
    return false;
  }

  #runSoon(): void {
    if (this.#turnIsDue || this.#closed || (this.#toWake.size === 0 && this.#toDecide.isEmpty())) return;
    this.#turnIsDue = true;
    queueMicrotask(() => this.#serveNext());
  }

  /** One decision at a time: its charge, once its size is known, calls for the next. */
  #serveNext(): void {
    this.#turnIsDue = false;
    const next = this.#toDecide.peekFront();
    if (!next) {
      this.#wakeWaiting();
    } else if (this.#hasRoomToDecide()) {
      this.#toDecide.shift();
      this.#begin(next[0]);
      next[1]();
    }
    this.#wakeBeyondShare();
  }
}
