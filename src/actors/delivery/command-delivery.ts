import type { CauseCode } from "../../core/causes.js";
import type { Encoding } from "../../core/contract.js";
import type { Delivery } from "../../core/delivery.js";
import type { Draft } from "../../core/drafts.js";
import type { CommandMessage, Op } from "../../core/protocol.js";
import type { Headers } from "../../transport/bus.js";
import type { Timed } from "../saga/timer-heap.js";
import type { Place, SendQueue } from "./send-queue.js";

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

  constructor(
    public state: Delivery,
    /** How many of the engine's outages the state knows of. */
    public outagesSeen: number,
    readonly sagaKey: string,
    readonly message: Draft<CommandMessage>,
    readonly encoding: Encoding,
    readonly headers: Headers | undefined,
    readonly queue: SendQueue,
  ) {}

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
