import { setTimeout as sleep } from "node:timers/promises";
import { messageOf } from "../../core/errors.js";
import { PartitionStore } from "../../persistence/partition-store.js";
import type { Message, Subscription } from "../../transport/bus.js";
import { decode } from "../../transport/codec.js";
import type { EndedRequest, SagaRequest } from "../../transport/requests.js";
import { answer, refuse } from "../../transport/wire.js";
import type { EngineContext } from "../context.js";
import { Partition } from "../saga/partition.js";
import { endedAmong, serve } from "../saga/saga-requests.js";

const maxHandoverMs = 1500;

/** One engine's hold on one partition, from its fence to the closing of its log. */
export class OwnedPartition {
  readonly store: PartitionStore;
  /** Present while requests are served. */
  partition: Partition | undefined;
  readonly #context: EngineContext;
  #forwarded: Subscription | undefined;
  #released: Promise<void> | undefined;

  constructor(context: EngineContext, number: number, onChange: () => void) {
    this.#context = context;
    this.store = new PartitionStore(context.bus, number, context.namespace.retentionMs, context.rounds);
    const { log } = this.store;
    log.signal.addEventListener("abort", () => {
      this.#stopServing();
      // After every other listener, so that the partition is closed before anyone is told.
      queueMicrotask(onChange);
    });
    this.#run(onChange).catch((error) => log.close(error));
  }

  /** How long writes have been failing for a reason that another engine might not share. */
  get cutOffForMs(): number {
    const { trouble } = this.store.log;
    return trouble && !trouble.shared ? performance.now() - trouble.since : 0;
  }

  get released(): boolean {
    return this.#released !== undefined;
  }

  /** Hands the partition on. Nothing depends on this finishing: it only spares callers a retry and the archive a repeat. */
  release(): Promise<void> {
    this.#released ??= (async () => {
      const { log, archive } = this.store;
      if (this.partition && this.#context.bus.connected) {
        this.#stopServing();
        const settled = log.append().then(() => archive.flush());
        await Promise.race([settled, sleep(maxHandoverMs, undefined, { signal: log.signal })]).catch(() => {});
      }
      log.close();
    })();
    return this.#released;
  }

  async #run(onServing: () => void): Promise<void> {
    const { bus } = this.#context;
    const { partition: number, signal } = this.store.log;
    const began = performance.now();
    await this.store.open();
    const partition = new Partition(this.#context, this.store);
    this.partition = partition;
    this.#forwarded = bus.subscribe(bus.subjects.forward(number), (message) =>
      this.#serveForwarded(partition, message),
    );
    const tookMs = Math.round(performance.now() - began);
    bus.logger.debug({ partition: number, sagas: this.store.entries.size, tookMs }, "serving a partition");
    onServing();
    for (;;) {
      await sleep(bus.timings.maintainEveryMs * (0.75 + Math.random() / 2), undefined, { signal });
      await this.store.maintain().catch((error) => {
        if (signal.aborted || !bus.connected) return;
        bus.logger.warn({ partition: number, error: messageOf(error) }, "the log could not be trimmed");
      });
    }
  }

  async #serveForwarded(partition: Partition, message: Message): Promise<void> {
    const { bus } = this.#context;
    try {
      answer(bus, message, await handle(partition, decode(message.data) as unknown as SagaRequest | EndedRequest));
    } catch (error) {
      refuse(bus, message, error);
    }
  }

  #stopServing(): void {
    this.partition = undefined;
    this.#forwarded?.unsubscribe();
  }
}

export function handle(partition: Partition, request: SagaRequest | EndedRequest): Promise<object> {
  return "ids" in request ? endedAmong(partition, request) : serve(partition, request);
}
