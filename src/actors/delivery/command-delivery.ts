import type { CauseCode } from "../../core/causes.js";
import type { Encoding } from "../../core/contract.js";
import type { Delivery } from "../../core/delivery-state.js";
import type { Draft } from "../../core/drafts.js";
import type { CommandMessage, Op } from "../../core/protocol.js";
import { sizeOf } from "../../core/size.js";
import type { Headers } from "../../transport/bus.js";
import { encode, msgpack } from "../../transport/codec.js";
import type { Timed } from "../saga/timer-heap.js";
import { Parcel } from "./parcel.js";
import type { Place, SendQueue } from "./send-queue.js";

const minParkedBytes = 256;

/** An op's attempts as they stand, for operators. The journal keeps no count of them. */
export interface Attempts {
  readonly step: string;
  readonly op: Op;
  readonly attempts: number;
  readonly stage: "queued" | "sent" | "waiting" | "paused";
  readonly nextAt?: number;
  readonly lastError?: string;
  readonly lastCode?: CauseCode;
  readonly lastErrorAt?: number;
}

/** A delivery as the engine holds it: its state, what its attempts carry, and its places in the queue and the timers. */
export class CommandDelivery implements Timed {
  heapIndex = -1;
  place: Place | undefined;
  closed = false;
  /** What the attempts carry of users' data, once the saga's actor no longer holds it. */
  #parked: Parcel | undefined;

  constructor(
    public state: Delivery,
    /** How many of the engine's outages the state knows of. */
    public outagesSeen: number,
    readonly sagaKey: string,
    readonly message: Draft<CommandMessage>,
    readonly encoding: Encoding,
    readonly headers: Headers | undefined,
    readonly queue: SendQueue,
    /** The participants to hear from before an attempt may leave. */
    readonly witnesses: readonly string[],
  ) {}

  get isParked(): boolean {
    return this.#parked !== undefined;
  }

  /** The message of the next attempt, whole. */
  get command(): CommandMessage {
    return this.#parked ? { ...this.message, ...msgpack.unpack(this.#parked.read()) } : this.message;
  }

  /** Lets go of the decoded payloads, which can take many times their encoded size. */
  park(): void {
    const { input, failure } = this.message;
    if (this.#parked || sizeOf(input) + sizeOf(failure?.data) < minParkedBytes) return;
    this.#parked = new Parcel(encode({ input, failure }));
    this.message.input = null;
    this.message.failure = undefined;
  }

  close(): void {
    this.closed = true;
    this.#parked?.release();
  }

  report(): Attempts {
    const { step, op, attempts, stage, nextAt, lastError } = this.state;
    return {
      step,
      op,
      attempts,
      stage: stage === "queued" || stage === "sent" || stage === "paused" ? stage : "waiting",
      nextAt: stage === "queued" || stage === "paused" ? undefined : nextAt,
      lastError: lastError?.message,
      lastCode: lastError?.code,
      lastErrorAt: lastError?.at,
    };
  }
}
