import Denque from "denque";
import type { Bus } from "../../transport/bus.js";

export interface QueuedCommand {
  readonly urgent: boolean;
  /** False once it no longer wants its place in the queue. */
  readonly queued: boolean;
  transmit(): void;
}

/** A queue this many times the cap means that sagas are started faster than the participant answers. */
const maxQueuedPerSlot = 16;

/** Caps the commands in flight to one participant, so that a recovery is no stampede. */
export class SendQueue {
  inFlight = 0;
  queued = 0;
  readonly #bus: Bus;
  readonly #cap: number;
  readonly #urgent = new Denque<QueuedCommand>();
  readonly #ordinary = new Denque<QueuedCommand>();
  #pumping = false;

  constructor(bus: Bus, cap: number) {
    this.#bus = bus;
    this.#cap = cap;
  }

  get full(): boolean {
    return this.queued >= this.#cap * maxQueuedPerSlot;
  }

  join(command: QueuedCommand): void {
    this.queued++;
    (command.urgent ? this.#urgent : this.#ordinary).push(command);
    this.pump();
  }

  /** For a command that has stopped being `queued`. Its place is dropped when it comes up. */
  leaveQueue(): void {
    this.queued--;
  }

  freeSlot(): void {
    this.inFlight--;
    this.pump();
  }

  pump(): void {
    if (this.#pumping) return;
    this.#pumping = true;
    try {
      while (this.inFlight < this.#cap && this.#bus.connected) {
        const next = this.#urgent.shift() ?? this.#ordinary.shift();
        if (!next) break;
        if (!next.queued) continue;
        this.queued--;
        this.inFlight++;
        next.transmit();
      }
    } finally {
      this.#pumping = false;
    }
  }
}

/** One queue per participant, shared by all partitions of an engine. */
export class SendQueues {
  readonly byParticipant = new Map<string, SendQueue>();
  readonly #bus: Bus;
  readonly #cap: number;

  constructor(bus: Bus, cap: number) {
    this.#bus = bus;
    this.#cap = cap;
  }

  to(participant: string): SendQueue {
    let queue = this.byParticipant.get(participant);
    if (!queue) {
      queue = new SendQueue(this.#bus, this.#cap);
      this.byParticipant.set(participant, queue);
    }
    return queue;
  }

  pump(): void {
    for (const queue of this.byParticipant.values()) queue.pump();
  }
}
