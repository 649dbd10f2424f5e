import { nothingOutgoing } from "../../choreography/outgoing.js";
import { MemoryEvents } from "../../choreography/stores/memory.js";
import { toPositiveMs } from "../../core/duration.js";
import { SkaldError } from "../../core/errors.js";
import { laterOf } from "../../core/log-position.js";
import { checkOptions } from "../../core/options.js";
import { isPromise, type MaybePromise, within } from "../../runtime/maybe-promise.js";
import { behindHorizon, type Row } from "../barrier/row.js";
import { MemoryLedger } from "./memory-ledger.js";
import { type Shelf, Shelves } from "./memory-shelf.js";
import { defaultStoreTimeout, type Rows, type Session, type Store, type StoreOptions } from "./store.js";

export interface MemoryOptions extends StoreOptions {
  /** How many of each command's newest rows are sure to be kept. It holds up to twice as many. Default 50,000. */
  readonly keepRows?: number;
}

/** A barrier with no database, for tests and benchmarks. It rolls nothing back, and forgets all when the process ends. */
export function memory(options: MemoryOptions = {}): Store<undefined> {
  checkOptions("memory()", options, { keepRows: true, timeout: true });
  const { keepRows = 50_000, timeout = defaultStoreTimeout } = options;
  if (keepRows !== Infinity && !(Number.isSafeInteger(keepRows) && keepRows >= 1)) {
    throw new SkaldError("invalid", "keepRows must be a whole number from 1");
  }
  const shelves = new Shelves();
  const ledger = new MemoryLedger(shelves);
  const rows = new MemoryRows(shelves, ledger, keepRows, toPositiveMs(timeout, "timeout"));
  return {
    rows,
    ledger,
    events: new MemoryEvents((command) => shelves.of(command).endedAt),
    async transaction(work, given) {
      checkOptions("transaction()", given, { idempotent: "boolean" });
      return work(undefined);
    },
  };
}

type Decide = (row: Row, session: Session<undefined>) => MaybePromise<Row>;

const session: Session<undefined> = {
  context: { tx: undefined, ...nothingOutgoing },
  reclaim() {},
  savepoint() {},
  rollBack() {},
};

class MemoryRows implements Rows<undefined> {
  readonly #shelves: Shelves;
  readonly #ledger: MemoryLedger;
  readonly #keepRows: number;
  readonly #timeoutMs: number;

  constructor(shelves: Shelves, ledger: MemoryLedger, keepRows: number, timeoutMs: number) {
    this.#shelves = shelves;
    this.#ledger = ledger;
    this.#keepRows = keepRows;
    this.#timeoutMs = timeoutMs;
  }

  open(): void {}

  change(claim: Row, decide: Decide): MaybePromise<Row> {
    const shelf = this.#shelves.of(claim.command);
    const { key } = claim;
    const earlier = shelf.busy.get(key);
    if (earlier) return within(earlier, this.#timeoutMs, "an earlier handler").then(() => this.change(claim, decide));
    const found = shelf.get(key);
    if (!found && this.#ledger.isBehindHorizon(claim)) throw behindHorizon();
    const put = (row: Row): Row => {
      if (!found) return this.#put(shelf, row);
      return this.#put(shelf, row === found ? row : { ...row, position: laterOf(found.position, claim.position) });
    };
    const next = decide(found ?? claim, session);
    if (!isPromise(next)) return put(next);
    const stored = Promise.resolve(next).then(put);
    const free = (): boolean => shelf.busy.delete(key);
    shelf.busy.set(key, stored.then(free, free));
    return stored;
  }

  deleteEnded(command: string, namespace: string, before: number, limit: number): number {
    const shelf = this.#shelves.of(command);
    let deleted = 0;
    for (const [key, at] of shelf.endedAt) {
      if (deleted === limit) break;
      if (at > before || shelf.get(key)?.namespace !== namespace) continue;
      shelf.delete(key);
      deleted++;
    }
    return deleted;
  }

  #put(shelf: Shelf, row: Row): Row {
    this.#ledger.witness(row);
    if (shelf.young.set(row.key, row).size >= this.#keepRows) {
      if (shelf.old.size > 0) this.#shelves.wholeSince = Date.now();
      shelf.old = shelf.young;
      shelf.young = new Map();
      for (const key of shelf.endedAt.keys()) if (!shelf.old.has(key)) shelf.endedAt.delete(key);
    }
    return row;
  }
}
