import type { Bus } from "../transport/bus.js";
import type { Store } from "./stores/store.js";

const maxWaitMs = 200;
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
    let backlog = 0;
    for (const { driver } of this.#stores) backlog += driver?.backlog ?? 0;
    if (this.#gathered.push(send) > backlog || backlog < minBacklog) {
      this.#send();
      return;
    }
    const waitMs = Math.min(tookMs, maxWaitMs);
    const dueAt = performance.now() + waitMs;
    if (dueAt >= this.#dueAt) return;
    this.#dueAt = dueAt;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(this.#send, Math.floor(waitMs));
  }

  readonly #send = (): void => {
    const gathered = this.#gathered;
    this.#gathered = [];
    clearTimeout(this.#timer);
    this.#dueAt = Infinity;
    for (const send of gathered) send();
  };
}
