import type { Bus } from "../transport/bus.js";
import type { Store } from "./stores/store.js";

const maxHoldMs = 50;
/** With fewer commands waiting, the databases could run dry while replies are held. */
const minBacklog = 8;

const byBus = new WeakMap<Bus, HeldReplies>();

/**
 * Replies that leave one by one wake the broker and the engine for each, which costs them several times the work itself.
 * So while commands wait for their databases, the replies of all participants on a connection leave together.
 */
export class HeldReplies {
  /** One entry for each participant, so a store may be here twice. */
  readonly #stores: Pick<Store, "driver">[] = [];
  #held: (() => void)[] = [];
  #timer: NodeJS.Timeout | undefined;
  #dueAt = Infinity;

  static of(bus: Bus): HeldReplies {
    if (!byBus.has(bus)) byBus.set(bus, new HeldReplies());
    return byBus.get(bus) as HeldReplies;
  }

  /** Counts a store's backlog, until the function that it returns is called. */
  watch(store: Pick<Store, "driver">): () => void {
    this.#stores.push(store);
    return () => this.#stores.splice(this.#stores.indexOf(store), 1);
  }

  /** No reply is held for longer than its command took, so a quick participant loses little to a neighbour's backlog. */
  add(tookMs: number, send: () => void): void {
    let backlog = 0;
    for (const { driver } of this.#stores) backlog += driver?.backlog ?? 0;
    if (this.#held.push(send) > backlog || backlog < minBacklog) {
      this.#release();
      return;
    }
    const holdMs = Math.min(tookMs, maxHoldMs);
    const dueAt = performance.now() + holdMs;
    if (dueAt >= this.#dueAt) return;
    this.#dueAt = dueAt;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(this.#release, Math.floor(holdMs));
  }

  readonly #release = (): void => {
    const held = this.#held;
    this.#held = [];
    clearTimeout(this.#timer);
    this.#dueAt = Infinity;
    for (const send of held) send();
  };
}
