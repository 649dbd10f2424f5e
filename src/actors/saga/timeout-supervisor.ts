import type { Ref } from "nact";
import { type ActorReport, Worker } from "../../runtime/worker.js";
import type { EngineContext } from "../context.js";
import { type Timed, TimerHeap } from "./timer-heap.js";

/** Short, because the wall clock may step, and because a JavaScript timer overflows after 24 days. */
const maxSleepMs = 1000;
const maxPerTurn = 250;
const suspendMs = 20;

/** Holds every deadline of one partition, and hands each on when it is due, no faster than the sagas can take them. */
export class TimeoutSupervisor<Item extends Timed> {
  readonly #heap = new TimerHeap<Item>();
  readonly #context: EngineContext;
  readonly #actor: Worker<"tick">;
  readonly #onDue: (item: Item) => void;
  readonly #mustWait: () => boolean;
  #timer: NodeJS.Timeout | undefined;
  #armedFor = Infinity;
  #stopped = false;

  constructor(parent: Ref<unknown>, context: EngineContext, onDue: (item: Item) => void, mustWait: () => boolean) {
    this.#context = context;
    this.#onDue = onDue;
    this.#mustWait = mustWait;
    this.#actor = new Worker(parent, "timeouts", context.bus.logger, () => this.#tick());
  }

  /** Sets an item's one deadline. Infinity clears it. */
  set(item: Item, time: number): void {
    this.#heap.set(item, time);
    if (time < this.#armedFor) this.#arm(time);
  }

  report(): ActorReport {
    return this.#actor.report({ deadlines: this.#heap.size });
  }

  stop(): void {
    this.#stopped = true;
    clearTimeout(this.#timer);
    this.#actor.stop();
  }

  #arm(time: number): void {
    clearTimeout(this.#timer);
    const now = Date.now();
    this.#armedFor = time === Infinity ? time : Math.min(time, now + maxSleepMs);
    if (time === Infinity || this.#stopped) return;
    this.#timer = setTimeout(() => this.#actor.send("tick"), Math.max(0, this.#armedFor - now));
  }

  #tick(): void {
    const { bus, outages } = this.#context;
    outages.check();
    const now = Date.now();
    // While the connection is down no answer can reach us, so nobody's time runs out.
    const suspended = !bus.connected || this.#mustWait();
    try {
      for (let count = 0; !suspended && count < maxPerTurn; count++) {
        const item = this.#heap.takeDue(now);
        if (!item) break;
        this.#onDue(item);
      }
    } finally {
      this.#arm(Math.max(this.#heap.firstTime, suspended ? now + suspendMs : now));
    }
  }
}
