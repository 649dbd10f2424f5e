import { setTimeout as sleep } from "node:timers/promises";
import { messageOf, SkaldError } from "../../core/errors.js";
import { DataLoss } from "../../persistence/data-loss.js";
import { probeWrite, storeHead } from "../../persistence/heads.js";
import { PartitionStore } from "../../persistence/partition-store.js";
import type { Message, Subscription } from "../../transport/bus.js";
import { decode } from "../../transport/codec.js";
import { StorageFault } from "../../transport/jetstream/api.js";
import type { PartitionRequest } from "../../transport/requests.js";
import type { Testimony } from "../../transport/testimony.js";
import { answer, refuse } from "../../transport/wire.js";
import type { EngineContext } from "../context.js";
import { eraseIn } from "../erasure/partition-erasure.js";
import { SalvagedHolders } from "../flow/salvaged-holders.js";
import { Partition } from "../saga/partition.js";
import { endedAmong, serve } from "../saga/saga-requests.js";
import type { Hearing } from "./hearing.js";
import { Releaser } from "./release.js";
import { holding, weighRequest } from "./request-memory.js";
import {
  findUnreadable,
  keepMaintaining,
  keepMatchingOverlays,
  keepRecordingHead,
  keepReviewingLetters,
  recordHead,
} from "./upkeep.js";
import type { Witnesses } from "./witnesses.js";

const maxHandoverMs = 1500;
const smallRequestBytes = 1024;

/**
 * One engine's ownership of one partition. It lasts until the partition is handed over or taken. A partition whose storage
 * cannot be used stays owned, since another engine would do no better, and is tried again now and then.
 */
export class OwnedPartition {
  readonly number: number;
  store!: PartitionStore;
  /** Present while requests are served. */
  partition: Partition | undefined;
  /** Why they are not, if a person must look. A `DataLoss` holds the partition. */
  fault: StorageFault | undefined;
  /** Why the ownership has ended, once it has. */
  end: { readonly cause: unknown } | undefined;
  handingOver = false;
  readonly #context: EngineContext;
  readonly #witnesses: Witnesses;
  readonly #releaser: Releaser;
  readonly #onChange: () => void;
  readonly #probes: NodeJS.Timeout;
  readonly #lifetime = new AbortController();
  readonly #heardWhileOpening = new Map<string, Testimony>();
  #forwarded: Subscription | undefined;
  #handedOver: Promise<void> | undefined;
  #nextTry: NodeJS.Timeout | undefined;
  /** Present while the partition is held. */
  #salvagedHolders: SalvagedHolders | undefined;
  #tries = 0;
  #probedAt = 0;

  constructor(context: EngineContext, witnesses: Witnesses, number: number, onChange: () => void) {
    this.number = number;
    this.#context = context;
    this.#witnesses = witnesses;
    this.#releaser = new Releaser(context.bus, witnesses, this);
    this.#onChange = onChange;
    this.#probes = setInterval(() => void this.#probe(), context.bus.timings.logPatienceMs);
    // One engine is enough for this.
    if (number === 0) keepMatchingOverlays(context.bus, this.#lifetime.signal).catch(() => {});
    this.#tryOpening();
  }

  /** How long this engine has been unable to write anything, so that another might do better. */
  get cutOffForMs(): number {
    const { trouble } = this.store.log;
    if (!trouble || trouble.shared || this.store.log.signal.aborted) return 0;
    return performance.now() - Math.max(trouble.since, this.#probedAt);
  }

  /** Whether it is served, or waits for something that is the partition's own. */
  get settled(): boolean {
    const { trouble } = this.store.log;
    const { unfitAfterMs } = this.#context.bus.timings;
    return !!(this.partition ?? this.fault) || (!!trouble && this.#probedAt - trouble.since > unfitAfterMs);
  }

  /** Whether `handle` has an answer, even if that is a refusal. */
  get answering(): boolean {
    return this.#forwarded !== undefined;
  }

  handle(request: PartitionRequest): Promise<object> {
    const { partition, fault, number } = this;
    if ("forgotten" in request) return this.#releaser.take(request);
    if (partition && "erase" in request) return eraseIn(partition, request);
    if (partition && "tickets" in request) return partition.tickets.answer(request);
    if (this.#salvagedHolders && "tickets" in request && request.lines)
      return this.#salvagedHolders.answer(request.lines);
    if (partition && !("erase" in request || "tickets" in request))
      return "ids" in request ? endedAmong(partition, request) : serve(partition, request);
    const state = fault instanceof DataLoss ? "is held" : "cannot be opened";
    const cause = fault?.message ?? "it is changing hands";
    return Promise.reject(new SkaldError("unavailable", `partition ${number} ${state}: ${cause}`));
  }

  get hearing(): Hearing | undefined {
    return this.partition?.hearing;
  }

  hear(testimony: Testimony): void {
    if (this.partition) this.partition.hearing.hear(testimony);
    else if (!testimony.brief) this.#heardWhileOpening.set(testimony.id, testimony);
  }

  /** Another engine may have owned the log meanwhile. A restore takes its fence away, and then only the witnesses know. */
  onReconnected(): void {
    this.hearing?.beginAnew();
    this.store.log.pauseAcknowledgements(this.#witnesses.askAnew());
  }

  /** Nothing depends on this finishing: it only spares callers a retry and the archive a repeat. */
  handOver(): Promise<void> {
    this.handingOver = true;
    this.#handedOver ??= (async () => {
      const { store } = this;
      const { log, archive } = store;
      const serving = this.partition !== undefined;
      this.#stopAnswering();
      if (serving && this.#context.bus.connected) {
        const settled = log
          .append()
          .then(() => archive.flush())
          .then(() => recordHead(this.#context.bus, store));
        await Promise.race([settled, sleep(maxHandoverMs, undefined, { signal: log.signal })]).catch(() => {});
      }
      log.close();
      this.#finish(undefined);
    })();
    return this.#handedOver;
  }

  /** Opens a new store in this way, and serves it. */
  async open(opening: (store: PartitionStore) => Promise<unknown>): Promise<void> {
    const { bus, namespace, rounds, positionFiles } = this.#context;
    const store = new PartitionStore(bus, namespace, this.number, rounds);
    const { log } = store;
    positionFiles.follow(store);
    const began = performance.now();
    const earlier = this.store;
    this.store = store;
    earlier?.log.close();
    clearTimeout(this.#nextTry);
    this.#heardWhileOpening.clear();
    log.signal.addEventListener("abort", () => {
      if (this.store !== store) return;
      this.partition = undefined;
      // After every other listener, so that the partition is closed before anyone is told.
      queueMicrotask(() => this.#onClosed(store));
    });
    try {
      await opening(store);
      const partition = new Partition(this.#context, store);
      if (this.fault) bus.logger.info({ partition: this.number }, "a partition is served again");
      for (const testimony of this.#heardWhileOpening.values()) partition.hearing.hear(testimony);
      this.partition = partition;
      this.fault = undefined;
      this.#salvagedHolders = undefined;
      this.#tries = 0;
      this.#startAnswering();
      const tookMs = Math.round(performance.now() - began);
      bus.logger.debug({ partition: this.number, sagas: store.entries.size, tookMs }, "serving a partition");
      const upkeep = [
        keepMaintaining(this.#context, store),
        keepRecordingHead(bus, store),
        keepReviewingLetters(partition),
        findUnreadable(partition),
      ];
      Promise.all(upkeep).catch((error) => log.close(error));
    } catch (error) {
      log.close(error);
      throw error;
    }
  }

  #tryOpening(): void {
    // The last owner may have shared this engine's folder.
    const filed = this.#context.positionFiles.read(this.number);
    const witnessed = this.#witnesses.ask().then((heard) => [...filed, ...heard]);
    this.open((store) => store.open(witnessed)).catch(() => {});
  }

  #onClosed({ log }: PartitionStore): void {
    const { reason } = log.signal;
    if (log.position) this.#witnesses.remember(log.position);
    if (this.handingOver) return;
    if (reason instanceof StorageFault) this.#onFault(reason);
    else this.#finish(reason);
  }

  #onFault(reason: StorageFault): void {
    const { bus } = this.#context;
    const held = reason instanceof DataLoss;
    if (reason.message !== this.fault?.message) {
      const words = held ? "a partition is held: run skald audit" : "a partition cannot be opened";
      bus.logger.error({ partition: this.number, error: messageOf(reason) }, words);
    }
    // The witness may be away when the next owner asks. If this write fails, the next try makes it.
    if (held && reason.positions.length > 0)
      storeHead(bus, this.number, "lost", { positions: reason.positions }).catch(() => {});
    this.fault = reason;
    this.#salvagedHolders = held ? new SalvagedHolders(bus, this.number) : undefined;
    this.#startAnswering();
    // A replica that is whole may come back, or a person may restore the stream.
    const pauseMs = bus.timings.reopenAfterMs * 2 ** Math.min(this.#tries++, 4);
    this.#nextTry = setTimeout(() => this.#tryOpening(), pauseMs);
  }

  async #probe(): Promise<void> {
    const { log } = this.store;
    if (!log.trouble || log.signal.aborted) return;
    try {
      await probeWrite(this.#context.bus, this.number);
      this.#probedAt = performance.now();
    } catch {
      // Then the trouble may be this engine's own.
    }
  }

  #startAnswering(): void {
    const { bus } = this.#context;
    this.#forwarded ??= bus.subscribe(bus.subjects.forward(this.number), (message) => this.#serveForwarded(message));
    this.#onChange();
  }

  async #serveForwarded(message: Message): Promise<void> {
    const { bus } = this.#context;
    try {
      const request = decode(message.data) as unknown as PartitionRequest;
      const handle = (): Promise<object> => this.handle(request);
      // Small ones are bounded by their gateway, and many are waits, which must not take the room of others.
      const large = message.data.length > smallRequestBytes;
      answer(bus, message, await (large ? holding(weighRequest(request, message.data.length), handle) : handle()));
    } catch (error) {
      refuse(bus, message, error);
    }
  }

  #stopAnswering(): void {
    this.partition = undefined;
    this.#forwarded?.unsubscribe();
    this.#forwarded = undefined;
    clearTimeout(this.#nextTry);
  }

  #finish(cause: unknown): void {
    this.#stopAnswering();
    clearInterval(this.#probes);
    this.#lifetime.abort();
    this.end = { cause };
    this.#onChange();
  }
}
