import { setTimeout as sleep } from "node:timers/promises";
import { messageOf } from "../../core/errors.js";
import { PartitionLost } from "../../persistence/log/log.js";
import { StorageFault } from "../../transport/jetstream/api.js";
import type { EngineContext } from "../context.js";
import { assign } from "./assignment.js";
import { type Heartbeat, Membership } from "./membership.js";
import { OwnedPartition } from "./owned-partition.js";

const reviewEveryMs = 100;

/** Takes the partitions that the live engines' assignment gives this one, and lets the others go. */
export class Ownership {
  readonly owned = new Map<number, OwnedPartition>();
  /** Partitions whose stored data this engine cannot use. They stay closed until it is restarted. */
  readonly faults = new Map<number, StorageFault>();
  readonly membership: Membership;
  readonly #context: EngineContext;
  readonly #timer = setInterval(() => this.#review(), reviewEveryMs);
  /** When each partition that is ours, but not open, may be taken. */
  readonly #takeAt = new Map<number, number>();
  #members = "";
  #owners: string[] = [];
  #listening = true;
  #leaving = false;
  #unfitUntil = 0;

  constructor(context: EngineContext) {
    this.#context = context;
    this.membership = new Membership(
      context,
      () => this.heartbeat(),
      () => this.#review(),
    );
  }

  /** Resolves once every partition assigned to this engine is being served. */
  async start(signal: AbortSignal): Promise<void> {
    await this.#context.bus.flush();
    await sleep(this.#context.bus.timings.listenForPeersMs, undefined, { signal });
    this.#listening = false;
    this.#review();
    while (!this.ready) {
      for (const fault of this.faults.values()) throw fault;
      if (this.#context.bus.closed) throw new Error("the connection to NATS was closed");
      await sleep(10, undefined, { signal });
    }
  }

  get ready(): boolean {
    const { id, bus } = this.#context;
    const served = (owner: string, number: number): boolean => owner !== id || !!this.owned.get(number)?.partition;
    return bus.connected && !this.#leaving && this.#owners.length > 0 && this.#owners.every(served);
  }

  heartbeat(): Heartbeat {
    const { id, definitions } = this.#context;
    const state = this.#leaving ? "leaving" : performance.now() < this.#unfitUntil ? "unfit" : "up";
    return { engine: id, state, claimed: [...this.owned.keys()], definitions: definitions.labels };
  }

  async stop(): Promise<void> {
    this.#leaving = true;
    clearInterval(this.#timer);
    this.membership.beat();
    await Promise.all([...this.owned.values()].map((owned) => owned.release()));
    this.owned.clear();
    this.membership.beat();
    this.membership.stop();
  }

  #review(): void {
    const { bus, id, namespace, definitions } = this.#context;
    if (this.#listening || this.#leaving || !bus.connected) return;
    const now = performance.now();
    const { unfitAfterMs, unfitForMs } = bus.timings;
    for (const owned of this.owned.values()) if (owned.cutOffForMs > unfitAfterMs) this.#unfitUntil = now + unfitForMs;
    const peers = this.membership.peers();
    const staying = [this.heartbeat(), ...peers].filter(({ state }) => state !== "leaving");
    const fit = staying.filter(({ state }) => state === "up");
    const members = (fit.length > 0 ? fit : staying).map(({ engine }) => engine).sort();
    definitions.agreeWith(staying.map((member) => member.definitions));
    if (members.join() !== this.#members) {
      this.#members = members.join();
      this.#owners = assign(namespace.partitions, members);
      const partitions = this.#owners.flatMap((owner, number) => (owner === id ? [number] : []));
      bus.logger.info({ engines: members.length, partitions }, "partitions assigned");
    }
    this.#owners.forEach((owner, number) => {
      if (owner === id) this.#take(number, peers, now);
      else {
        this.#takeAt.delete(number);
        void this.owned.get(number)?.release();
      }
    });
  }

  #take(number: number, peers: readonly Heartbeat[], now: number): void {
    if (this.owned.has(number) || this.faults.has(number)) return;
    const held = peers.some(({ claimed }) => claimed.includes(number));
    const takeAt = this.#takeAt.get(number) ?? now;
    this.#takeAt.set(number, takeAt);
    if (now < takeAt + (held ? this.#context.bus.timings.handoverWaitMs : 0)) return;
    this.#takeAt.delete(number);
    const owned = new OwnedPartition(this.#context, number, () => this.#onChange(number, owned));
    this.owned.set(number, owned);
  }

  #onChange(number: number, owned: OwnedPartition): void {
    const { logger } = this.#context.bus;
    const { aborted, reason } = owned.store.log.signal;
    if (aborted && this.owned.get(number) === owned) {
      this.owned.delete(number);
      if (reason instanceof StorageFault) this.faults.set(number, reason);
      if (!owned.released) {
        const fenced = reason instanceof PartitionLost;
        if (fenced) logger.warn({ partition: number }, "another engine took a partition");
        else logger.error({ partition: number, error: messageOf(reason) }, "a partition had to be closed");
        // Two engines that disagree for a moment must not fence each other in step.
        this.#takeAt.set(number, performance.now() + (fenced ? 200 : 2000) * (1 + Math.random()));
      }
    }
    this.membership.beat();
  }
}
