import Denque from "denque";
import { type Command, commandName } from "../../core/contract.js";
import { mayTakePlace } from "../../core/fair-share.js";
import type { Op } from "../../core/protocol.js";
import type { Bus } from "../../transport/bus.js";

/** A place in a queue. */
export interface Place {
  /** Absent once the place has been given up. */
  onTurn: (() => void) | undefined;
}

/** A queue this many times the cap means that sagas are started faster than the participant answers. */
const maxQueuedPerSlot = 16;

/** The attempts that wait to be sent: the runs of one command, or its undos and settles. */
export class SendQueue {
  readonly subject: string;
  inFlight = 0;
  queued = 0;
  /** When it last sent, as a count of its participant's attempts. */
  servedAt = 0;
  readonly #places = new Denque<Place>();
  readonly #pump: () => void;

  constructor(subject: string, pump: () => void) {
    this.subject = subject;
    this.#pump = pump;
  }

  join(place: Place): void {
    this.queued++;
    this.#places.push(place);
    this.#pump();
  }

  leave(place: Place): void {
    place.onTurn = undefined;
    if (--this.queued === 0) this.#places.clear();
  }

  freeSlot(): void {
    this.inFlight--;
    this.#pump();
  }

  sendNext(): void {
    let onTurn: Place["onTurn"];
    while (!onTurn) onTurn = (this.#places.shift() as Place).onTurn;
    this.queued--;
    this.inFlight++;
    onTurn();
  }
}

/** Caps the attempts in flight to one participant, so that a recovery is no stampede, and shares the slots fairly. */
class ParticipantSlots {
  readonly queues: SendQueue[] = [];
  readonly #bus: Bus;
  readonly #cap: number;
  #sent = 0;
  #pumping = false;

  constructor(bus: Bus, cap: number) {
    this.#bus = bus;
    this.#cap = cap;
  }

  get inFlight(): number {
    let sum = 0;
    for (const { inFlight } of this.queues) sum += inFlight;
    return sum;
  }

  get queued(): number {
    return this.queues.reduce((sum, { queued }) => sum + queued, 0);
  }

  readonly pump = (): void => {
    if (this.#pumping) return;
    this.#pumping = true;
    try {
      for (let queue = this.#next(); queue && this.#bus.connected; queue = this.#next()) {
        queue.servedAt = ++this.#sent;
        queue.sendNext();
      }
    } finally {
      this.#pumping = false;
    }
  };

  /** The queue with the fewest in flight, and among equals the one that has waited longest. */
  #next(): SendQueue | undefined {
    let best: SendQueue | undefined;
    for (const queue of this.queues) {
      if (queue.queued === 0) continue;
      if (!best || (queue.inFlight - best.inFlight || queue.servedAt - best.servedAt) < 0) best = queue;
    }
    return best && mayTakePlace(best.inFlight, this.#cap - this.inFlight) ? best : undefined;
  }
}

/** An engine's queues, which all its partitions share. */
export class SendQueues {
  readonly byParticipant = new Map<string, ParticipantSlots>();
  readonly #byName = new Map<string, readonly [run: SendQueue, back: SendQueue]>();
  /** Spares the hot path from building a name. Several versions of a saga may each have their own copy of a command. */
  readonly #byCommand = new Map<Command, readonly [run: SendQueue, back: SendQueue]>();
  readonly #bus: Bus;
  readonly #cap: number;

  constructor(bus: Bus, cap: number) {
    this.#bus = bus;
    this.#cap = cap;
  }

  to(command: Command, op: Op): SendQueue {
    return this.#queuesOf(command)[op === "run" ? 0 : 1];
  }

  /** A queue of this command that is too long for more sagas to be started. */
  overfull(command: Command): SendQueue | undefined {
    return this.#queuesOf(command).find(({ queued }) => queued >= this.#cap * maxQueuedPerSlot);
  }

  pump(): void {
    for (const slots of this.byParticipant.values()) slots.pump();
  }

  #queuesOf(command: Command): readonly [SendQueue, SendQueue] {
    let queues = this.#byCommand.get(command);
    if (queues) return queues;
    queues = this.#byName.get(commandName(command)) ?? this.#open(command);
    this.#byCommand.set(command, queues);
    return queues;
  }

  #open(command: Command): readonly [SendQueue, SendQueue] {
    const { participant, name } = command;
    const slots = this.byParticipant.get(participant) ?? new ParticipantSlots(this.#bus, this.#cap);
    const subject = this.#bus.subjects.command(participant, name);
    const queues = [new SendQueue(subject, slots.pump), new SendQueue(subject, slots.pump)] as const;
    slots.queues.push(...queues);
    this.byParticipant.set(participant, slots);
    this.#byName.set(commandName(command), queues);
    return queues;
  }
}
