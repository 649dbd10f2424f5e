import { setTimeout as sleep } from "node:timers/promises";
import { messageOf, SkaldError } from "../../core/errors.js";
import { sagaKey } from "../../core/names.js";
import { DataLoss } from "../../persistence/data-loss.js";
import { probeWrite, storeHead } from "../../persistence/heads.js";
import { salvageLog } from "../../persistence/log/reader.js";
import type { Forgotten } from "../../persistence/lost-sagas.js";
import { PartitionStore } from "../../persistence/partition-store.js";
import type { Message, Subscription } from "../../transport/bus.js";
import { decode } from "../../transport/codec.js";
import { StorageFault } from "../../transport/jetstream/api.js";
import type { PartitionRequest, ReleaseRequest, TicketsAnswer } from "../../transport/requests.js";
import type { Testimony } from "../../transport/testimony.js";
import { answer, refuse } from "../../transport/wire.js";
import type { EngineContext } from "../context.js";
import { eraseIn } from "../erasure/partition-erasure.js";
import { KeyHolders } from "../flow/key-holders.js";
import { Partition } from "../saga/partition.js";
import { endedAmong, serve } from "../saga/saga-requests.js";
import type { Hearing } from "./hearing.js";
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

type Opening = (store: PartitionStore) => Promise<unknown>;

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
  readonly #onChange: () => void;
  readonly #probes: NodeJS.Timeout;
  readonly #lifetime = new AbortController();
  readonly #heardWhileOpening = new Map<string, Testimony>();
  #forwarded: Subscription | undefined;
  #handedOver: Promise<void> | undefined;
  #nextTry: NodeJS.Timeout | undefined;
  #salvagedHolders: Promise<KeyHolders> | undefined;
  #tries = 0;
  #probedAt = 0;
  #releasing: { pages: number; forgotten: Forgotten[]; writing: boolean } | undefined;

  constructor(context: EngineContext, witnesses: Witnesses, number: number, onChange: () => void) {
    this.number = number;
    this.#context = context;
    this.#witnesses = witnesses;
    this.#onChange = onChange;
    this.#probes = setInterval(() => void this.#probe(), context.bus.timings.logPatienceMs);
    const unwatch = context.outages.onEnd((kind) => {
      // Another engine may have owned the log meanwhile. A restore takes its fence away, and then only the witnesses know.
      if (kind !== "reconnected") return;
      this.hearing?.beginAnew();
      this.store.log.pauseAcknowledgements(witnesses.askAnew());
    });
    this.#lifetime.signal.addEventListener("abort", unwatch);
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
    if ("forgotten" in request) return this.#release(request);
    if (partition && "erase" in request) return eraseIn(this.#context.bus, partition.store, request);
    if (partition && "tickets" in request) return partition.tickets.answer(request);
    if (fault instanceof DataLoss && "tickets" in request && request.lines) return this.#holdersLeft(request.lines);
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

  /** A release goes on with what the log has left, so these are the sagas that would keep their keys. */
  async #holdersLeft(lines: readonly string[]): Promise<TicketsAnswer> {
    this.#salvagedHolders ??= salvageLog(this.#context.bus, this.number)
      .then(({ entries }) => new KeyHolders().read(entries.values()))
      .catch((error) => {
        this.#salvagedHolders = undefined;
        throw error;
      });
    return { holders: (await this.#salvagedHolders).of(lines) };
  }

  #tryOpening(): void {
    // The last owner may have shared this engine's folder.
    const filed = this.#context.positionFiles.read(this.number);
    const witnessed = this.#witnesses.ask().then((heard) => [...filed, ...heard]);
    this.#open((store) => store.open(witnessed)).catch(() => {});
  }

  async #open(opening: Opening): Promise<void> {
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
    this.#salvagedHolders = undefined;
    this.#startAnswering();
    // A replica that is whole may come back, or a person may restore the stream.
    const pauseMs = bus.timings.reopenAfterMs * 2 ** Math.min(this.#tries++, 4);
    this.#nextTry = setTimeout(() => this.#tryOpening(), pauseMs);
  }

  /** The pages are gathered first, so that a release is made whole or not at all. */
  async #release({ page, last, forgotten, witnessed, audited, by, reason }: ReleaseRequest): Promise<object> {
    const { fault, number } = this;
    if (!(fault instanceof DataLoss)) throw new SkaldError("conflict", `partition ${number} is not held`);
    if (this.#releasing?.writing) throw new SkaldError("conflict", `partition ${number} is being released`);
    if (!audited) {
      const advice = "upgrade every engine, and use the skald command of the same version";
      throw new SkaldError("invalid", `this release does not say what its audit read: ${advice}`);
    }
    const releasing = page === 0 ? { pages: 0, forgotten: [], writing: false } : this.#releasing;
    if (releasing?.pages !== page) {
      throw new SkaldError("conflict", `partition ${number} has not had the pages before this one: start again`);
    }
    this.#releasing = releasing;
    releasing.pages++;
    for (const { saga, id, message } of forgotten) releasing.forgotten.push({ key: sagaKey(saga, id), message });
    let stuck = 0;
    if (!last) return { partition: number, stuck };
    releasing.writing = true;
    const { logPatienceMs, releasePatienceMs } = this.#context.bus.timings;
    let failing: { readonly since: number; readonly error: SkaldError } | undefined;
    // Writes are repeated without end, and a person is waiting. Closed with its fault, the partition stays held.
    const watch = setInterval(() => {
      const { log, archive } = this.store;
      const error = log.trouble?.error ?? archive.trouble;
      failing = error && { since: failing?.since ?? performance.now(), error };
      if (failing && performance.now() - failing.since >= releasePatienceMs) log.close(fault);
    }, logPatienceMs);
    try {
      await this.#open(async (store) => {
        const seen = [...witnessed, ...fault.positions, ...(await this.#witnesses.ask())];
        const order = { by, reason, loss: fault.message, forgotten: releasing.forgotten, witnessed: seen, audited };
        stuck = await store.release(order).catch((error) => {
          if (!(error instanceof DataLoss)) throw error;
          // The next release is to record why the partition was held, and not why this one failed.
          store.log.close(fault);
          throw new SkaldError("conflict", `${error.message}, so begin the release anew, with another audit`);
        });
      });
    } catch (error) {
      if (!failing || this.store.log.signal.reason !== fault) throw error;
      const cause = `since its streams take no writes: ${failing.error.message}`;
      throw new SkaldError("unavailable", `the release of partition ${number} was given up, ${cause}`);
    } finally {
      clearInterval(watch);
      this.#releasing = undefined;
    }
    this.#context.bus.logger.warn({ partition: number, by, stuck }, "a held partition was released");
    return { partition: number, stuck };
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
