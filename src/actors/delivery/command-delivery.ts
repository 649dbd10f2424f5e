import prettyMs from "pretty-ms";
import { attemptMs, backoffMs, pollMs } from "../../core/backoff.js";
import type { Command } from "../../core/contract.js";
import type { Draft } from "../../core/drafts.js";
import { messageOf } from "../../core/errors.js";
import type { Expired, Failed } from "../../core/inputs.js";
import { commandFor } from "../../core/pending.js";
import type { CommandMessage, Op } from "../../core/protocol.js";
import { maxNotesPerOp } from "../../core/replies.js";
import type { SagaState, Task } from "../../core/state.js";
import { traceparentOf } from "../../telemetry/saga-spans.js";
import type { Headers } from "../../transport/bus.js";
import { encode } from "../../transport/codec.js";
import type { EngineContext } from "../context.js";
import type { Timed } from "../saga/timer-heap.js";
import type { QueuedCommand, SendQueue } from "./send-queue.js";

/** What a delivery needs of its partition. */
export interface DeliveryHost {
  readonly context: EngineContext;
  readonly partition: number;
  schedule(delivery: CommandDelivery, time: number): void;
  tell(delivery: CommandDelivery, input: Expired | Failed): void;
}

/** An op's attempts as they stand, for operators. The journal keeps no count of them. */
export interface Attempts {
  readonly step: string;
  readonly op: Op;
  readonly attempts: number;
  readonly stage: "queued" | "sent" | "waiting";
  readonly nextAt?: number;
  readonly lastError?: string;
  readonly lastErrorAt?: number;
}

/** One op of one step on its way to a verdict. It repeats itself without waking the saga's actor. */
export class CommandDelivery implements Timed, QueuedCommand {
  heapIndex = -1;
  readonly sagaKey: string;
  readonly since: number;
  readonly message: Draft<CommandMessage>;
  /** Whether the participant has answered `pending`. */
  deferred: boolean;
  readonly #base: DeliveryHost;
  readonly #command: Command;
  readonly #queue: SendQueue;
  readonly #headers: Headers | undefined;
  readonly #dueAt: number;
  readonly #attemptMs: number;
  #stage: Attempts["stage"] | "closed" = "waiting";
  #nextAt = 0;
  /** The first attempt since this engine's last outage, and that outage's epoch. */
  #triedAt = 0;
  #epoch = -1;
  #lastError: string | undefined;
  #lastErrorAt: number | undefined;
  #notes: number;
  #warned = false;
  #reprieved = false;

  constructor(base: DeliveryHost, sagaKey: string, state: SagaState, task: Task, op: Op, command: Command) {
    const { limits, sendQueues } = base.context;
    const persistent = op !== "run" || task.kind === "retryable" || task.kind === "undoOnly";
    this.sagaKey = sagaKey;
    this.since = task.since;
    this.message = commandFor(state, task, op, task.note?.attempt ?? 0);
    this.deferred = task.deferred;
    this.#base = base;
    this.#command = command;
    this.#queue = sendQueues.to(command.participant);
    const traceparent = traceparentOf(state, task.step, op);
    this.#headers = traceparent === undefined ? undefined : { traceparent };
    this.#dueAt = task.since + task.limitMs;
    this.#attemptMs = attemptMs(persistent ? Math.min(limits.stepTimeoutMs, task.limitMs) : task.limitMs);
    this.#lastError = task.note?.message;
    this.#lastErrorAt = task.note?.at;
    this.#notes = task.note?.count ?? 0;
  }

  get urgent(): boolean {
    return this.message.op !== "run" || this.message.failure !== undefined;
  }

  get queued(): boolean {
    return this.#stage === "queued";
  }

  get sent(): boolean {
    return this.#stage === "sent";
  }

  get closed(): boolean {
    return this.#stage === "closed";
  }

  get subject(): string {
    return this.#base.context.bus.subjects.command(this.#command.participant, this.#command.name);
  }

  /** Asks for an attempt as soon as the participant's queue has room. */
  attempt(): void {
    if (this.queued || this.closed) return;
    this.#enter("queued");
    this.#queue.join(this);
    if (this.queued) this.#schedule();
  }

  transmit(): void {
    const { bus, outages } = this.#base.context;
    const { message } = this;
    const now = Date.now();
    this.#stage = "sent";
    this.#nextAt = now + this.#attemptMs;
    if (this.#epoch !== outages.epoch) {
      this.#epoch = outages.epoch;
      this.#triedAt = now;
    }
    message.attempt++;
    this.#schedule();
    try {
      const reply = bus.subjects.reply(this.#base.partition, message.op, message.key, this.sagaKey);
      bus.publish(this.subject, encode(message, this.#command.encoding), reply, this.#headers);
    } catch (error) {
      this.fail(`the command could not be sent: ${messageOf(error)}`);
    }
  }

  /** A verdict is on its way to the saga. The timer stays: if the saga does not take it, the op is sent again. */
  answered(): void {
    if (this.sent) this.#enter("waiting");
  }

  defer(): void {
    this.deferred = this.message.op === "run";
    this.#pause(pollMs(Date.now() - this.since, this.#attemptMs, Math.random()));
  }

  fail(message: string, afterMs = 0): void {
    this.#note(message);
    this.#pause(Math.max(afterMs, backoffMs(Date.now() - this.since, Math.random())));
  }

  /** After an outage the participant may be a moment behind us, so it is asked a few times before its time is up. */
  unheard(): void {
    const now = Date.now();
    const pauseMs = backoffMs(now - this.since, Math.random());
    this.#note(`nobody is listening on ${this.subject}`);
    this.#pause(now < this.#triedAt + this.#attemptMs ? Math.min(pauseMs, this.#attemptMs / 4) : pauseMs);
  }

  onDue(now: number): void {
    const { bus, warnAfterMs } = this.#base.context;
    const { saga, id, step, op, attempt } = this.message;
    if (now >= this.#warnAt()) {
      this.#warned = true;
      bus.logger.warn({ saga, id, step, op, attempt }, `stalled: no progress for ${prettyMs(warnAfterMs)}`);
    }
    // An attempt that was due in time, and that our own backlog kept from leaving, is still owed.
    if (now >= this.#expiresAt() && !this.#reprieved && !this.sent && this.#nextAt < this.#expiresAt()) {
      this.#reprieved = true;
      this.#epoch = -1;
    }
    if (now >= this.#expiresAt()) {
      // The saga has the last word. Should it disagree, under a clock that stepped back, it is told again later.
      this.#triedAt = now;
      this.#pause(this.#attemptMs);
      this.#base.tell(this, { type: "expired", step, lastError: this.#lastError });
    } else if (now >= this.#attemptAt()) {
      if (this.sent) this.#note(`no answer on ${this.subject} within ${prettyMs(this.#attemptMs)}`);
      this.attempt();
    } else {
      this.#schedule();
    }
  }

  close(): void {
    this.#enter("closed");
    this.#base.schedule(this, Infinity);
  }

  report(): Attempts {
    const { step, op, attempt } = this.message;
    const stage = this.#stage as Attempts["stage"];
    const nextAt = this.queued ? undefined : this.#nextAt;
    return { step, op, attempts: attempt, stage, nextAt, lastError: this.#lastError, lastErrorAt: this.#lastErrorAt };
  }

  /** Whether an attempt has left since our last outage. Until one has, the op's time cannot be up. */
  get tried(): boolean {
    return this.#epoch === this.#base.context.outages.epoch;
  }

  #expiresAt(): number {
    return this.tried ? Math.max(this.#dueAt, this.#triedAt + this.#attemptMs) : Infinity;
  }

  #attemptAt(): number {
    if (this.queued) return Infinity;
    return this.sent || this.tried ? this.#nextAt : Math.min(this.#nextAt, this.#dueAt);
  }

  #warnAt(): number {
    return this.#warned || this.deferred ? Infinity : this.since + this.#base.context.warnAfterMs;
  }

  #schedule(): void {
    this.#base.schedule(this, Math.min(this.#attemptAt(), this.#expiresAt(), this.#warnAt()));
  }

  #pause(pauseMs: number): void {
    if (this.closed) return;
    this.#nextAt = Date.now() + pauseMs;
    this.#enter("waiting");
    this.#schedule();
  }

  #note(message: string): void {
    const changed = message !== this.#lastError;
    this.#lastError = message;
    this.#lastErrorAt = Date.now();
    if (!changed || this.closed || this.#notes++ >= maxNotesPerOp) return;
    const { key, op, attempt } = this.message;
    this.#base.tell(this, { type: "failed", key, op, attempt, message });
  }

  #enter(stage: "queued" | "waiting" | "closed"): void {
    const before = this.#stage;
    // Freeing a slot sends the next in the queue, which must not be this delivery's own stale place.
    this.#stage = stage === "queued" ? "waiting" : stage;
    if (before === "queued") this.#queue.leaveQueue();
    if (before === "sent") this.#queue.freeSlot();
    this.#stage = stage;
  }
}
