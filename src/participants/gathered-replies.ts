import type { Bus } from "../transport/bus.js";
import type { Store } from "./stores/store.js";

const maxWaitMs = 200;
/** A backlog can go without a reply, as when commands go on to a slow provider. */
const reviewEveryMs = 20;
/** With fewer commands waiting, the databases could run dry while replies wait. */
const minBacklog = 8;

const byBus = new WeakMap<Bus, GatheredReplies>();

/**
 * Replies that leave one by one wake the broker and the engine for each, which costs them several times the work itself.
 * So while commands wait for their databases, the replies of all participants on a connection leave together.
 */
export class GatheredReplies {
  /** One entry for each participant, so a store may be here twice. */
  readonly #stores: Pick<Store, "driver">[] = [];
  #gathered: (() => void)[] = [];
  #timer: NodeJS.Timeout | undefined;
  #dueAt = Infinity;

  static of(bus: Bus): GatheredReplies {
    if (!byBus.has(bus)) byBus.set(bus, new GatheredReplies());
    return byBus.get(bus) as GatheredReplies;
  }

  /** Counts a store's backlog, until the function that it returns is called. */
  watch(store: Pick<Store, "driver">): () => void {
    this.#stores.push(store);
    return () => this.#stores.splice(this.#stores.indexOf(store), 1);
  }

  /** No reply waits for longer than its command took, so a quick participant loses little to a neighbour's backlog. */
  add(tookMs: number, send: () => void): void {
    this.#gathered.push(send);
    const dueAt = performance.now() + Math.min(tookMs, maxWaitMs);
    const isSooner = dueAt < this.#dueAt;
    if (isSooner) this.#dueAt = dueAt;
    if (isSooner || !this.#paysToWait) this.#review();
  }

  get #paysToWait(): boolean {
    let backlog = 0;
    for (const { driver } of this.#stores) backlog += driver?.backlog ?? 0;
    return backlog >= Math.max(minBacklog, this.#gathered.length);
  }

  readonly #review = (): void => {
    clearTimeout(this.#timer);
    const leftMs = Math.floor(this.#dueAt - performance.now());
    if (leftMs > 0 && this.#paysToWait) {
      this.#timer = setTimeout(this.#review, Math.min(leftMs, reviewEveryMs));
      return;
    }
    const gathered = this.#gathered;
    this.#gathered = [];
    this.#dueAt = Infinity;
    for (const send of gathered) send();
  };
}
