export interface Timed {
  /** Kept by the heap. -1 while outside it. */
  heapIndex: number;
}

/** A min-heap whose items know their place, so that a deadline can be moved or dropped without a search. */
export class TimerHeap<Item extends Timed> {
  readonly #items: Item[] = [];
  readonly #times: number[] = [];

  get size(): number {
    return this.#items.length;
  }

  get firstTime(): number {
    return this.#times[0] ?? Infinity;
  }

  /** Adds or moves an item. Infinity drops it. */
  set(item: Item, time: number): void {
    const index = item.heapIndex;
    if (time !== Infinity) {
      this.#settle(item, time, index < 0 ? this.#items.length : index);
    } else if (index >= 0) {
      item.heapIndex = -1;
      const last = this.#items.pop() as Item;
      const lastTime = this.#times.pop() as number;
      if (last !== item) this.#settle(last, lastTime, index);
    }
  }

  takeDue(now: number): Item | undefined {
    const first = this.firstTime <= now ? this.#items[0] : undefined;
    if (first) this.set(first, Infinity);
    return first;
  }

  #settle(item: Item, time: number, from: number): void {
    const times = this.#times;
    let index = from;
    while (index > 0 && (times[(index - 1) >> 1] as number) > time) index = this.#move((index - 1) >> 1, index);
    for (let child = 2 * index + 1; child < times.length; child = 2 * index + 1) {
      if (child + 1 < times.length && (times[child + 1] as number) < (times[child] as number)) child++;
      if ((times[child] as number) >= time) break;
      index = this.#move(child, index);
    }
    this.#put(item, time, index);
  }

  #move(from: number, to: number): number {
    this.#put(this.#items[from] as Item, this.#times[from] as number, to);
    return from;
  }

  #put(item: Item, time: number, index: number): void {
    this.#items[index] = item;
    this.#times[index] = time;
    item.heapIndex = index;
  }
}
