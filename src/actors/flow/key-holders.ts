import { setImmediate as nextTurn } from "node:timers/promises";
import { hasTurn, keyQueueOf, queueStep } from "../../core/key-queue.js";
import { lineOf } from "../../persistence/flow.js";
import { stateIn } from "../../persistence/journal.js";
import type { StoredSaga } from "../../persistence/log/records.js";
import type { Holder } from "../../transport/requests.js";

const journalsPerTurn = 200;

interface Held extends Holder {
  readonly entry: StoredSaga;
}

/** Those of one partition's sagas that have their turn, or are being given it. Unlike a ticket, this comes from the journals. */
export class KeyHolders {
  readonly #byLine = new Map<string, Held[]>();
  readonly #unreadable: StoredSaga[] = [];

  /** A saga that may have a turn, though its journal cannot say for which key. */
  get unreadable(): StoredSaga | undefined {
    return this.#unreadable.find(({ ended }) => !ended);
  }

  /** Goes by the journals alone, since a saga keeps its line whatever is deployed later. */
  async read(entries: Iterable<StoredSaga>, signal?: AbortSignal): Promise<this> {
    let count = 0;
    for (const entry of entries) {
      if (++count % journalsPerTurn === 0) await nextTurn(undefined, { signal });
      if (entry.ended || !entry.journal.includes(queueStep)) continue;
      try {
        const state = stateIn(entry);
        const queue = hasTurn(state) && keyQueueOf(state);
        if (queue) this.add(entry, { line: lineOf(queue), runId: state.runId, concurrency: queue.concurrency });
      } catch {
        this.#unreadable.push(entry);
      }
    }
    return this;
  }

  add(entry: StoredSaga, { line, runId, concurrency }: Holder): void {
    this.#byLine.set(line, [...this.#besides(line, runId), { line, runId, concurrency, entry }]);
  }

  delete(line: string, runId: string): void {
    const others = this.#besides(line, runId);
    if (others.length > 0) this.#byLine.set(line, others);
    else this.#byLine.delete(line);
  }

  /** A saga keeps its key until its end is durable. */
  of(lines: readonly string[], isDurable: (entry: StoredSaga) => boolean = () => true): Holder[] {
    const held = lines.flatMap((line) => this.#byLine.get(line) ?? []);
    return held.flatMap(({ entry, ...holder }) => (entry.ended && isDurable(entry) ? [] : holder));
  }

  entries(): StoredSaga[] {
    return [...this.#byLine.values()].flat().map(({ entry }) => entry);
  }

  #besides(line: string, runId: string): Held[] {
    return this.#byLine.get(line)?.filter((held) => held.runId !== runId) ?? [];
  }
}
