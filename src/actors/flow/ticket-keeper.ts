import { setImmediate as nextTurn } from "node:timers/promises";
import { messageOf, SkaldError } from "../../core/errors.js";
import { hasTurn, keyQueueOf } from "../../core/key-queue.js";
import { splitSagaKey } from "../../core/names.js";
import { hasTicket, lineOf, takeTicket, ticketOf } from "../../persistence/flow.js";
import { stateIn } from "../../persistence/journal.js";
import type { StoredSaga } from "../../persistence/log/records.js";
import type { PartitionStore } from "../../persistence/partition-store.js";
import type { Bus } from "../../transport/bus.js";
import { retryWhileUnavailable } from "../../transport/jetstream/api.js";
import type { TicketsAnswer, TicketsRequest } from "../../transport/requests.js";
import type { FlowControl } from "./flow-control.js";
import { KeyHolders } from "./key-holders.js";
import { Rerun } from "./rerun.js";

const maxChecksAtOnce = 16;

/** Tells all engines which of a partition's sagas have their turn, and sees to it that each of those has its ticket. */
export class TicketKeeper {
  readonly holders = new KeyHolders();
  readonly #bus: Bus;
  readonly #flow: FlowControl;
  readonly #store: PartitionStore;
  readonly #checking = new Rerun(() => this.#checkAll());
  readonly #check = (): void => {
    this.#checked = this.#checking.now();
  };
  #read: Promise<unknown> | undefined;
  /** Resolves once the tickets have been checked since the takeover, and since the last doubt. */
  #checked: Promise<void> | undefined;

  constructor(bus: Bus, flow: FlowControl, store: PartitionStore) {
    this.#bus = bus;
    this.#flow = flow;
    this.#store = store;
    flow.stream.onAwaited.add(this.#check);
    if (!flow.hasQueues) return;
    flow.stream.onDoubt.add(this.#check);
    this.#check();
  }

  async answer({ lines }: TicketsRequest): Promise<TicketsAnswer> {
    await this.#readJournals();
    if (!lines) await this.#checked;
    await this.#store.log.proveOwner();
    if (lines) return { holders: this.holders.of(lines, (entry) => this.#store.isDurable(entry)) };
    const { unreadable } = this.holders;
    if (!unreadable) return {};
    throw new SkaldError("unavailable", `${unreadable.key} may have a key, and its journal cannot be replayed`);
  }

  stop(): void {
    this.#flow.stream.onDoubt.delete(this.#check);
    this.#flow.stream.onAwaited.delete(this.#check);
    this.#checking.stop();
  }

  #readJournals(): Promise<unknown> {
    const { entries, log } = this.#store;
    this.#read ??= this.holders.read(entries.values(), log.signal);
    return this.#read;
  }

  async #checkAll(): Promise<number> {
    const { signal } = this.#store.log;
    // It fails only when the log closes.
    await this.#readJournals().catch(() => {});
    const entries = this.holders.entries().values();
    const checkRest = async (): Promise<void> => {
      for (const entry of entries) {
        await nextTurn();
        if (signal.aborted) return;
        await retryWhileUnavailable(signal, () => this.#restore(entry)).catch((error) => {
          const fields = { ...splitSagaKey(entry.key), error: messageOf(error) };
          if (!signal.aborted) this.#bus.logger.error(fields, "a saga's ticket cannot be checked");
        });
      }
    };
    await Promise.all(Array.from({ length: maxChecksAtOnce }, checkRest));
    return Infinity;
  }

  async #restore(entry: StoredSaga): Promise<void> {
    const state = !entry.ended && stateIn(entry);
    // One that is only being given its turn must find that its ticket is lost.
    const queue = state && hasTurn(state) && keyQueueOf(state);
    if (!queue) return;
    const [line, ticket] = [lineOf(queue), ticketOf(state, queue)];
    if (await hasTicket(this.#bus, line, ticket)) return;
    // The saga may have ended meanwhile, here or under a later owner.
    await this.#store.log.append();
    if (entry.ended || !(await takeTicket(this.#bus, line, ticket))) return;
    this.#bus.logger.error(
      splitSagaKey(entry.key),
      "the broker had lost the ticket of a saga that has its turn, and it is stored again",
    );
  }
}
