import type { LogPosition } from "../../core/protocol.js";
import { watchdogOf } from "../../runtime/watchdog.js";
import type { Subscription } from "../../transport/bus.js";
import { decode, encode } from "../../transport/codec.js";
import type { EngineContext } from "../context.js";

export interface Heartbeat {
  readonly engine: string;
  /** An engine that is starting, cannot write to the log, or lacks a key, is `unfit`, and is given partitions only if every engine is. */
  readonly state: "up" | "unfit" | "leaving";
  /** The partitions that it is opening, serving or closing. */
  readonly claimed: readonly number[];
  /** The labels of its definitions. */
  readonly definitions: readonly string[];
  /** The signatures of its schedules. */
  readonly schedules?: readonly string[];
  /** Of two engines that cannot share a namespace, the one that started later gives way. */
  readonly startedAt: number;
  /** The format that it writes. Engines before format 3 name none. */
  readonly format: number;
  /** The id of the key with which it encrypts. */
  readonly key?: string;
  /** How far it has seen the logs reach that are others' now. */
  readonly witnessed?: readonly LogPosition[];
  /** Asks the others to answer at once. */
  readonly hello?: boolean;
  /** It may be silent for this much longer: it has so little of the processor that judging a saga's code takes long. */
  readonly overtimeMs?: number;
}

/** Who is alive, by heartbeats. A wrong answer costs time but never safety, which comes from the log. */
export class Membership {
  readonly #context: EngineContext;
  readonly #own: () => Heartbeat;
  readonly #peers = new Map<string, { heartbeat: Heartbeat; heardAt: number }>();
  readonly #subscription: Subscription;
  readonly #timer: NodeJS.Timeout;
  readonly #unwatch: () => void;

  constructor(context: EngineContext, own: () => Heartbeat, onHeard: (heartbeat: Heartbeat) => void) {
    const { bus, outages, id } = context;
    this.#context = context;
    this.#own = own;
    this.#timer = setInterval(() => this.beat(), bus.timings.heartbeatEveryMs);
    this.#subscription = bus.subscribe(bus.subjects.heartbeat(), ({ data }) => {
      const heartbeat = decode(data) as unknown as Heartbeat;
      if (heartbeat.engine === id || !Array.isArray(heartbeat.claimed) || !Array.isArray(heartbeat.definitions)) return;
      this.#peers.set(heartbeat.engine, { heartbeat, heardAt: performance.now() });
      if (heartbeat.hello) this.beat();
      onHeard(heartbeat);
    });
    // We were the ones away, so the others' silence says nothing about them.
    this.#unwatch = outages.onEnd(() => {
      for (const peer of this.#peers.values()) peer.heardAt = performance.now();
      this.beat(true);
    });
    this.beat(true);
  }

  beat(hello = false): void {
    const { bus } = this.#context;
    const overtimeMs = watchdogOf(bus.timings).overtimeMs || undefined;
    bus.publish(bus.subjects.heartbeat(), encode({ ...this.#own(), hello, overtimeMs }));
  }

  /** The other engines that are alive. */
  peers(): Heartbeat[] {
    this.#context.outages.check();
    const { deadAfterMs } = this.#context.bus.timings;
    const now = performance.now();
    for (const [engine, { heartbeat, heardAt }] of this.#peers) {
      if (now - heardAt > deadAfterMs + (heartbeat.overtimeMs ?? 0)) this.#peers.delete(engine);
    }
    return [...this.#peers.values()].map(({ heartbeat }) => heartbeat);
  }

  stop(): void {
    clearInterval(this.#timer);
    this.#subscription.unsubscribe();
    this.#unwatch();
  }
}
