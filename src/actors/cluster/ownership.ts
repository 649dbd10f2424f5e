import { setTimeout as sleep } from "node:timers/promises";
import { messageOf, SkaldError } from "../../core/errors.js";
import { signatureOf } from "../../core/schedule.js";
import { PartitionLost } from "../../persistence/log/log.js";
import { namespaceFormat } from "../../persistence/namespace.js";
import type { Subscription } from "../../transport/bus.js";
import type { EngineContext } from "../context.js";
import { conflictBetween } from "../deploy-checks.js";
import { assign } from "./assignment.js";
import { type Heartbeat, Membership } from "./membership.js";
import { OwnedPartition } from "./owned-partition.js";
import { Witnesses } from "./witnesses.js";

const reviewEveryMs = 100;

/** Takes the partitions that the live engines' assignment gives this one, and lets the others go. */
export class Ownership {
  readonly owned = new Map<number, OwnedPartition>();
  /** Why this engine takes no partition: an engine that was here first has definitions that do not go with its own. */
  conflict: string | undefined;
  /** Set for good once another engine encrypts with a key that this one lacks, and so could not take over from. */
  lackedKey: string | undefined;
  readonly membership: Membership;
  readonly #context: EngineContext;
  readonly #witnesses: Witnesses;
  readonly #scheduleChanges: Subscription;
  readonly #startedAt = Date.now();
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
    this.#witnesses = new Witnesses(context.bus, this.owned, context.positionFiles.read());
    context.flow.pauses.onChange(() => this.#attest());
    context.outages.onEnd((kind) => {
      if (kind === "reconnected") for (const owned of this.owned.values()) owned.onReconnected();
    });
    this.#scheduleChanges = context.bus.subscribe(context.bus.subjects.changed("schedules"), () => this.#attest());
    this.membership = new Membership(
      context,
      () => this.heartbeat(),
      ({ engine, witnessed = [] }) => {
        const positions = witnessed.filter(({ namespaceId }) => namespaceId === context.namespace.id);
        this.#witnesses.hear({ id: engine, brief: true, positions });
        this.#review();
      },
    );
  }

  /** Hears who else is there. Throws if this engine must not join them. */
  async listen(signal: AbortSignal): Promise<void> {
    await this.#context.bus.flush();
    await sleep(this.#context.bus.timings.listenForPeersMs, undefined, { signal });
    // Whoever already has partitions was here first, whatever the clocks say.
    const peers = this.membership.peers();
    const conflict = this.#conflictWith(peers.filter((peer) => peer.claimed.length > 0 || this.#isOlder(peer)));
    if (conflict) throw new SkaldError("invalid", conflict);
  }

  /** Resolves once every partition assigned to this engine is being served, or has shown that it cannot be. */
  async start(signal: AbortSignal): Promise<void> {
    this.#listening = false;
    this.membership.beat();
    this.#review();
    while (!this.ready) {
      if (this.conflict) throw new SkaldError("invalid", this.conflict);
      if (this.#context.bus.closed) throw new Error("the connection to NATS was closed");
      await sleep(10, undefined, { signal });
    }
  }

  get starting(): boolean {
    return this.#listening && !this.#leaving;
  }

  get ready(): boolean {
    const { id, bus } = this.#context;
    const settled = (owner: string, number: number): boolean => owner !== id || !!this.owned.get(number)?.settled;
    return bus.connected && !this.#leaving && !this.conflict && this.#owners.length > 0 && this.#owners.every(settled);
  }

  heartbeat(): Heartbeat {
    const { id, definitions, bus } = this.#context;
    // One that is still starting would leave its share unserved for as long as that takes.
    const unfit = this.#listening || this.lackedKey !== undefined || performance.now() < this.#unfitUntil;
    const state = this.#leaving ? "leaving" : unfit ? "unfit" : "up";
    return {
      engine: id,
      state,
      claimed: [...this.owned.keys()],
      definitions: definitions.labels,
      schedules: this.#context.schedules.map(({ terms }) => signatureOf(terms)),
      startedAt: this.#startedAt,
      format: namespaceFormat,
      key: bus.keys.current,
      witnessed: this.#witnesses.remembered.filter(({ partition }) => !this.owned.has(partition)),
    };
  }

  async stop(): Promise<void> {
    this.#leaving = true;
    clearInterval(this.#timer);
    this.membership.beat();
    await Promise.all([...this.owned.values()].map((owned) => owned.handOver()));
    this.owned.clear();
    this.membership.beat();
    this.membership.stop();
    this.#witnesses.stop();
    this.#scheduleChanges.unsubscribe();
  }

  /** Lets the witnesses show a restore that takes back what an operator has just changed in the catalog. */
  #attest(): void {
    for (const { partition } of this.owned.values()) partition?.store.log.attest().catch(() => {});
  }

  #review(): void {
    const { bus, id, namespace, definitions } = this.#context;
    if (this.#listening || this.#leaving || !bus.connected) return;
    const now = performance.now();
    const { unfitAfterMs, unfitForMs } = bus.timings;
    for (const owned of this.owned.values()) if (owned.cutOffForMs > unfitAfterMs) this.#unfitUntil = now + unfitForMs;
    const peers = this.membership.peers();
    this.#compareKeys(peers);
    // An engine that is still listening may yet be refused, so one that does not go with us counts for nothing until it
    // has partitions. Two that did not hear each other at the start must not then fence each other for ever.
    this.conflict = this.#conflictWith(peers.filter((peer) => peer.claimed.length > 0 && this.#isOlder(peer)));
    const fellows = this.conflict ? peers : [this.heartbeat(), ...peers.filter((peer) => !this.#conflictWith([peer]))];
    const staying = fellows.filter(({ state }) => state !== "leaving");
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
        void this.owned.get(number)?.handOver();
      }
    });
  }

  /** Only an engine with partitions has written anything. One without may yet be refused. */
  #compareKeys(peers: readonly Heartbeat[]): void {
    const { keys, logger } = this.#context.bus;
    const peer = peers.find(({ key, claimed }) => key !== undefined && claimed.length > 0 && !keys.ids.includes(key));
    if (!peer?.key || this.lackedKey) return;
    this.lackedKey = peer.key;
    const error = keys.lack(`what engine ${peer.engine} writes`, peer.key);
    logger.error({ error }, "this engine lacks a key, and leaves its partitions to those that have it");
  }

  #isOlder({ startedAt, engine }: Heartbeat): boolean {
    return startedAt < this.#startedAt || (startedAt === this.#startedAt && engine < this.#context.id);
  }

  #conflictWith(peers: readonly Heartbeat[]): string | undefined {
    const { labels } = this.#context.definitions;
    return peers
      .filter(({ state }) => state !== "leaving")
      .map(({ engine, definitions }) => conflictBetween(labels, definitions, `engine ${engine} has`))
      .find(Boolean);
  }

  #take(number: number, peers: readonly Heartbeat[], now: number): void {
    if (this.owned.has(number)) return;
    const claimed = peers.some((peer) => peer.claimed.includes(number));
    const takeAt = this.#takeAt.get(number) ?? now;
    this.#takeAt.set(number, takeAt);
    if (now < takeAt + (claimed ? this.#context.bus.timings.handoverWaitMs : 0)) return;
    this.#takeAt.delete(number);
    const owned = new OwnedPartition(this.#context, this.#witnesses, number, () => this.#onChange(number, owned));
    this.owned.set(number, owned);
  }

  #onChange(number: number, owned: OwnedPartition): void {
    const { logger } = this.#context.bus;
    if (owned.end && this.owned.get(number) === owned) {
      const reason = owned.end.cause;
      this.owned.delete(number);
      if (!owned.handingOver) {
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
