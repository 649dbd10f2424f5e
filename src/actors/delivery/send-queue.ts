import Denque from "denque";
import { type Command, commandName } from "../../core/contract.js";
import { mayTakePlace } from "../../core/fair-share.js";
import type { Op } from "../../core/protocol.js";
import type { Bus } from "../../transport/bus.js";
import type { CommandLimiter } from "../flow/command-limiter.js";
import type { FlowControl } from "../flow/flow-control.js";

/** A place in a queue. */
export interface Place {
  /** Absent once the place has been given up. */
  onTurn: (() => void) | undefined;
}

/** A queue this many times the cap means that sagas are started faster than the participant answers. */
const maxQueuedPerSlot = 16;

/** The attempts that wait to be sent: the runs of one command, or its undos and settles. */
export class SendQueue {
  /** `participant.command` */
  readonly command: string;
  readonly subject: string;
  readonly limiter: CommandLimiter | undefined;
  inFlight = 0;
  queued = 0;
  /** When it last sent, as a count of its participant's attempts. */
  servedAt = 0;
  readonly #places = new Denque<Place>();
  readonly #pump: () => void;

  constructor(command: string, subject: string, limiter: CommandLimiter | undefined, pump: () => void) {
    this.command = command;
    this.limiter = limiter;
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
  readonly #maySend: () => boolean;
  readonly #cap: number;
  #sent = 0;
  #pumping = false;

  constructor(maySend: () => boolean, cap: number) {
    this.#maySend = maySend;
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
      for (let queue = this.#next(); queue && this.#maySend(); queue = this.#next()) {
        queue.servedAt = ++this.#sent;
        queue.sendNext();
      }
    } finally {
      this.#pumping = false;
    }
  };

  /** How many of a queue's attempts might leave now, but for its command's limit. */
  sendable({ queued, inFlight }: SendQueue): number {
    const free = this.#cap - this.inFlight;
    return this.#maySend() && mayTakePlace(inFlight, free) ? Math.min(queued, Math.max(free, 1)) : 0;
  }

  /** The queue with the fewest in flight, and among equals the one that has waited longest. */
  #next(): SendQueue | undefined {
    let best: SendQueue | undefined;
    for (const queue of this.queues) {
      if (queue.queued === 0) continue;
      if (queue.limiter?.spare === 0) {
        if (this.sendable(queue) > 0) queue.limiter.ask();
      } else if (!best || (queue.inFlight - best.inFlight || queue.servedAt - best.servedAt) < 0) best = queue;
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
  readonly #flow: FlowControl;
  readonly #cap: number;

  constructor(bus: Bus, flow: FlowControl, cap: number) {
    this.#bus = bus;
    this.#flow = flow;
    this.#cap = cap;
    flow.onReady = () => {
      for (const slots of this.byParticipant.values()) slots.pump();
    };
  }

  to(command: Command, op: Op): SendQueue {
    return this.#queuesOf(command)[op === "run" ? 0 : 1];
  }

  /** A queue of this command that is too long for more sagas to be started. */
  overfull(command: Command): SendQueue | undefined {
    return this.#queuesOf(command).find(({ queued }) => queued >= this.#cap * maxQueuedPerSlot);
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
    const maySend = (): boolean => this.#bus.connected && this.#flow.pauses.current;
    const slots = this.byParticipant.get(participant) ?? new ParticipantSlots(maySend, this.#cap);
    const fullName = commandName(command);
    const limiter = this.#flow.limiters.get(fullName);
    const open = (): SendQueue =>
      new SendQueue(fullName, this.#bus.subjects.command(participant, name), limiter, slots.pump);
    const queues = [open(), open()] as const;
    if (limiter) {
      limiter.demand = () => slots.sendable(queues[0]) + slots.sendable(queues[1]);
      limiter.onPermits = slots.pump;
    }
    slots.queues.push(...queues);
    this.byParticipant.set(participant, slots);
    this.#byName.set(fullName, queues);
    return queues;
  }
}
