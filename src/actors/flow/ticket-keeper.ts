import { setImmediate as nextTurn } from "node:timers/promises";
import { messageOf } from "../../core/errors.js";
import { hasTurn, keyQueueOf } from "../../core/key-queue.js";
import { splitSagaKey } from "../../core/names.js";
import { hasTicket, headOf, lineOf, takeTicket, ticketOf } from "../../persistence/flow.js";
import { stateIn } from "../../persistence/journal.js";
import type { StoredSaga } from "../../persistence/log/records.js";
import type { PartitionStore } from "../../persistence/partition-store.js";
import type { Bus } from "../../transport/bus.js";
import { retryWhileUnavailable } from "../../transport/jetstream/api.js";
import type { FlowControl } from "./flow-control.js";
import { Rerun } from "./rerun.js";

const maxChecksAtOnce = 16;

/** Sees to it that each of a partition's sagas that has its turn also has its ticket, which is what makes others wait. */
export class TicketKeeper {
  /** Resolves once the tickets have been checked since the takeover, and since the last doubt. */
  checked: Promise<void> = Promise.resolve();
  readonly #bus: Bus;
  readonly #flow: FlowControl;
  readonly #store: PartitionStore;
  readonly #checking = new Rerun(() => this.#checkAll());
  readonly #check = (): void => {
    this.checked = this.#checking.now();
  };

  constructor(bus: Bus, flow: FlowControl, store: PartitionStore) {
    this.#bus = bus;
    this.#flow = flow;
    this.#store = store;
    if (flow.queuedSagas.size === 0) return;
    flow.stream.onDoubt.add(this.#check);
    flow.stream.onAwaited.add(this.#check);
    this.#check();
  }

  stop(): void {
    this.#flow.stream.onDoubt.delete(this.#check);
    this.#flow.stream.onAwaited.delete(this.#check);
    this.#checking.stop();
  }

  async #checkAll(): Promise<number> {
    const { entries, log } = this.#store;
    // A saga that starts later takes its ticket later.
    const keys = [...entries.keys()].filter((key) => this.#flow.queuedSagas.has(splitSagaKey(key).saga)).values();
    const checkRest = async (): Promise<void> => {
      for (const key of keys) {
        await nextTurn();
        if (log.signal.aborted) return;
        await retryWhileUnavailable(log.signal, () => this.#restore(key)).catch((error) => {
          if (log.signal.aborted) return;
          this.#bus.logger.error(
            { ...splitSagaKey(key), error: messageOf(error) },
            "a saga's ticket cannot be checked",
          );
        });
      }
    };
    await Promise.all(Array.from({ length: maxChecksAtOnce }, checkRest));
    return Infinity;
  }

  async #restore(key: string): Promise<void> {
    const entry = this.#live(key);
    const state = entry && stateIn(entry);
    const queue = state && hasTurn(state) && keyQueueOf(state);
    if (!queue) return;
    const [line, ticket] = [lineOf(queue), ticketOf(state, queue)];
    if (await hasTicket(this.#bus, line, ticket)) return;
    // The saga may have ended meanwhile, here or under a later owner.
    await this.#store.log.append();
    if (this.#live(key) !== entry) return;
    await takeTicket(this.#bus, headOf(line), ticket);
    if (!(await takeTicket(this.#bus, line, ticket))) return;
    this.#bus.logger.error(
      splitSagaKey(key),
      "the broker had lost the ticket of a saga that has its turn: it is stored again, but another saga may have got its key",
    );
  }

  #live(key: string): StoredSaga | undefined {
    const entry = this.#store.entries.get(key);
    return entry?.ended ? undefined : entry;
  }
}
