import { nothingOutgoing } from "../../choreography/outgoing.js";
import { MemoryEvents } from "../../choreography/stores/memory.js";
import { toPositiveMs } from "../../core/duration.js";
import { isPromise, type MaybePromise, within } from "../../runtime/maybe-promise.js";
import type { Row } from "../barrier/row.js";
import { defaultStoreTimeout, type RowRef, type Rows, type Session, type Store, type StoreOptions } from "./store.js";

export interface MemoryOptions extends StoreOptions {
  /** How many of each command's newest rows are sure to be kept. It holds up to twice as many. Default 50,000. */
  readonly keepRows?: number;
}

/** A barrier with no database, for tests and benchmarks. It rolls nothing back, and forgets all when the process ends. */
export function memory({ keepRows = 50_000, timeout = defaultStoreTimeout }: MemoryOptions = {}): Store<undefined> {
  const rows = new MemoryRows(keepRows, toPositiveMs(timeout, "timeout"));
  return {
    rows,
    events: new MemoryEvents((command) => rows.endedAtOf(command)),
    transaction: async (work) => work(undefined),
  };
}

type Decide = (row: Row, session: Session<undefined>) => MaybePromise<Row>;

const session: Session<undefined> = {
  context: { tx: undefined, ...nothingOutgoing },
  reclaim() {},
  savepoint() {},
  rollBack() {},
};

/** One command's rows, in two generations, so that forgetting the oldest is one assignment. */
class Shelf {
  young = new Map<string, Row>();
  old = new Map<string, Row>();
  readonly endedAt = new Map<string, number>();
  /** The keys whose asynchronous handler is at work. */
  readonly busy = new Map<string, Promise<unknown>>();

  get(key: string): Row | undefined {
    return this.young.get(key) ?? this.old.get(key);
  }
}

class MemoryRows implements Rows<undefined> {
  readonly #shelves = new Map<string, Shelf>();
  readonly #keepRows: number;
  readonly #timeoutMs: number;

  constructor(keepRows: number, timeoutMs: number) {
    this.#keepRows = keepRows;
    this.#timeoutMs = timeoutMs;
  }

  open(): void {}

  change(claim: Row, decide: Decide): MaybePromise<Row> {
    const shelf = this.#shelf(claim.command);
    const { key } = claim;
    const earlier = shelf.busy.get(key);
    if (earlier) return within(earlier, this.#timeoutMs, "an earlier handler").then(() => this.change(claim, decide));
    const next = decide(shelf.get(key) ?? claim, session);
    if (!isPromise(next)) return this.#put(shelf, next);
    const stored = Promise.resolve(next).then((row) => this.#put(shelf, row));
    const free = (): boolean => shelf.busy.delete(key);
    shelf.busy.set(key, stored.then(free, free));
    return stored;
  }

  async *unended(command: string, namespace: string, pageSize: number): AsyncIterable<RowRef[]> {
    const { old, young, endedAt } = this.#shelf(command);
    const rows = [...old.values(), ...young.values()].filter(
      (row) => row.namespace === namespace && !endedAt.has(row.key),
    );
    for (let start = 0; start < rows.length; start += pageSize) yield rows.slice(start, start + pageSize);
  }

  markEnded(command: string, keys: readonly string[], at: number): void {
    const shelf = this.#shelf(command);
    for (const key of keys) if (shelf.get(key)) shelf.endedAt.set(key, at);
  }

  endedAtOf(command: string): Map<string, number> {
    return this.#shelf(command).endedAt;
  }

  deleteEnded(command: string, namespace: string, before: number, limit: number): number {
    const shelf = this.#shelf(command);
    let deleted = 0;
    for (const [key, at] of shelf.endedAt) {
      if (deleted === limit) break;
      if (at > before || shelf.get(key)?.namespace !== namespace) continue;
      for (const map of [shelf.young, shelf.old, shelf.endedAt]) map.delete(key);
      deleted++;
    }
    return deleted;
  }

  #put(shelf: Shelf, row: Row): Row {
    if (shelf.young.set(row.key, row).size >= this.#keepRows) {
      shelf.old = shelf.young;
      shelf.young = new Map();
      for (const key of shelf.endedAt.keys()) if (!shelf.old.has(key)) shelf.endedAt.delete(key);
    }
    return row;
  }

  #shelf(command: string): Shelf {
    let shelf = this.#shelves.get(command);
    if (!shelf) {
      shelf = new Shelf();
      this.#shelves.set(command, shelf);
    }
    return shelf;
  }
}
