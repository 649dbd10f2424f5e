import { SkaldError } from "../../core/errors.js";
import { sagaKey } from "../../core/names.js";
import { DataLoss } from "../../persistence/data-loss.js";
import type { Forgotten } from "../../persistence/lost-sagas.js";
import type { PartitionStore } from "../../persistence/partition-store.js";
import type { Bus } from "../../transport/bus.js";
import type { ReleaseRequest } from "../../transport/requests.js";
import type { Witnesses } from "./witnesses.js";

/** What a release needs of the partition's owner. */
export interface Releasable {
  readonly number: number;
  readonly store: PartitionStore;
  readonly fault: unknown;
  /** Opens a new store in this way, and serves it. */
  open(opening: (store: PartitionStore) => Promise<unknown>): Promise<void>;
}

interface Gathered {
  pages: number;
  readonly forgotten: Forgotten[];
  writing: boolean;
}

/** Takes an operator's order to serve a held partition again. Its pages are gathered first, so that it is carried out whole or not at all. */
export class Releaser {
  readonly #bus: Bus;
  readonly #witnesses: Witnesses;
  readonly #owner: Releasable;
  #gathered: Gathered | undefined;

  constructor(bus: Bus, witnesses: Witnesses, owner: Releasable) {
    this.#bus = bus;
    this.#witnesses = witnesses;
    this.#owner = owner;
  }

  async take(request: ReleaseRequest): Promise<{ partition: number; stuck: number }> {
    const { page, last, forgotten, witnessed, audited, by, reason } = request;
    const { fault, number } = this.#owner;
    if (!(fault instanceof DataLoss)) throw new SkaldError("conflict", `partition ${number} is not held`);
    if (this.#gathered?.writing) throw new SkaldError("conflict", `partition ${number} is being released`);
    if (!audited) {
      const advice = "upgrade every engine, and use the skald command of the same version";
      throw new SkaldError("invalid", `this release does not say what its audit read: ${advice}`);
    }
    const gathered = page === 0 ? { pages: 0, forgotten: [], writing: false } : this.#gathered;
    if (gathered?.pages !== page) {
      throw new SkaldError("conflict", `partition ${number} has not had the pages before this one: start again`);
    }
    this.#gathered = gathered;
    gathered.pages++;
    for (const { saga, id, message } of forgotten) gathered.forgotten.push({ key: sagaKey(saga, id), message });
    let stuck = 0;
    if (!last) return { partition: number, stuck };
    gathered.writing = true;
    try {
      await this.#openOrGiveUp(fault, async (store) => {
        const seen = [...witnessed, ...fault.positions, ...(await this.#witnesses.ask())];
        const order = { by, reason, loss: fault.message, forgotten: gathered.forgotten, witnessed: seen, audited };
        stuck = await store.release(order).catch((error) => {
          if (!(error instanceof DataLoss)) throw error;
          // The next release is to record why the partition was held, and not why this one failed.
          store.log.close(fault);
          throw new SkaldError("conflict", `${error.message}, so begin the release anew, with another audit`);
        });
      });
    } finally {
      this.#gathered = undefined;
    }
    this.#bus.logger.warn({ partition: number, by, stuck }, "a held partition was released");
    return { partition: number, stuck };
  }

  /** Writes are repeated without end, and a person is waiting. Closed with its fault, the partition stays held. */
  async #openOrGiveUp(fault: DataLoss, opening: (store: PartitionStore) => Promise<void>): Promise<void> {
    const owner = this.#owner;
    const { logPatienceMs, releasePatienceMs } = this.#bus.timings;
    let failing: { readonly since: number; readonly error: SkaldError } | undefined;
    const watch = setInterval(() => {
      const { log, archive } = owner.store;
      const error = log.trouble?.error ?? archive.trouble;
      failing = error && { since: failing?.since ?? performance.now(), error };
      if (failing && performance.now() - failing.since >= releasePatienceMs) log.close(fault);
    }, logPatienceMs);
    try {
      await owner.open(opening);
    } catch (error) {
      if (!failing || owner.store.log.signal.reason !== fault) throw error;
      const cause = `since its streams take no writes: ${failing.error.message}`;
      throw new SkaldError("unavailable", `the release of partition ${owner.number} was given up, ${cause}`);
    } finally {
      clearInterval(watch);
    }
  }
}
