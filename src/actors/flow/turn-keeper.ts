import type { Decided } from "../../core/decide.js";
import { messageOf, SkaldError } from "../../core/errors.js";
import { hasTurn, keyQueueOf } from "../../core/key-queue.js";
import type { Effect } from "../../core/pending.js";
import { lineOf, ticketOf } from "../../persistence/flow.js";
import type { StoredSaga } from "../../persistence/log/records.js";
import type { PartitionStore } from "../../persistence/partition-store.js";
import { within } from "../../runtime/maybe-promise.js";
import { retry } from "../../runtime/retry.js";
import { requestTimeoutMs } from "../../transport/jetstream/api.js";
import type { SagaSupervisor } from "../saga/saga-supervisor.js";
import type { KeyHolders } from "./key-holders.js";
import type { Candidate, KeyLines } from "./key-lines.js";

const untilMended = { firstPauseMs: 500, maxPauseMs: 30_000, ref: false };

interface Wait {
  readonly stopping: AbortController;
  readonly joined: Promise<void>;
}

/** Keeps one partition's queued sagas in their lines, and tells each when its turn has come. */
export class TurnKeeper {
  readonly #lines: KeyLines;
  readonly #sagas: SagaSupervisor;
  readonly #store: PartitionStore;
  readonly #holders: KeyHolders;
  readonly #waits = new Map<string, Wait>();

  constructor(lines: KeyLines, sagas: SagaSupervisor, store: PartitionStore, holders: KeyHolders) {
    this.#lines = lines;
    this.#sagas = sagas;
    this.#store = store;
    this.#holders = holders;
  }

  reconcile(entry: StoredSaga, { state, events }: Decided, effects: readonly Effect[]): void {
    const queue = keyQueueOf(state);
    if (!queue) return;
    const { saga, id } = state;
    const { key } = entry;
    const [line, ticket] = [lineOf(queue), ticketOf(state, queue)];
    const claim = (): void => this.#holders.add(entry, { line, ...ticket });
    const withdraw = (): void => this.#holders.delete(line, ticket.runId);
    const wait = this.#waits.get(key);
    if (effects.some(({ type }) => type === "turn")) {
      if (wait) return;
      const stopping = new AbortController();
      const { signal } = stopping;
      const candidate: Candidate = {
        line,
        ticket,
        signal,
        claim,
        withdraw,
        onTurn: () => this.#sagas.send(key, { input: { type: "turnCame" } }),
        touchLog: () => this.#store.log.append(),
      };
      // Nothing else would give the saga its place, so even an error that needs a person is tried again.
      const mayRepeat = (error: unknown, failures: number): boolean => {
        if (failures === 1 && !signal.aborted)
          this.#sagas.partition.logger.error({ saga, id, error: messageOf(error) }, "a saga cannot be queued");
        return true;
      };
      const joined = retry(() => this.#lines.join(candidate), { ...untilMended, mayRepeat, signal });
      joined.catch(() => {});
      this.#waits.set(key, { stopping, joined });
      return;
    }
    wait?.stopping.abort();
    this.#waits.delete(key);
    if (hasTurn(state)) claim();
    else withdraw();
    if (!events.some(({ type }) => type === "ended")) return;
    // A ticket that is still being written would outlast its release.
    void Promise.allSettled([wait?.joined]).then(() => this.#lines.release(line, ticket));
  }

  has(key: string): boolean {
    return this.#waits.has(key);
  }

  /** Resolves once the saga's ticket is stored, or it needs none any more. */
  async placed(key: string): Promise<void> {
    const wait = this.#waits.get(key);
    try {
      if (wait) await within(wait.joined, requestTimeoutMs, "storing its ticket");
    } catch (error) {
      // The saga has left the queue meanwhile.
      if (this.#waits.get(key) !== wait) return;
      throw new SkaldError(
        "unavailable",
        `the saga has started, and has no place in its queue yet: ${messageOf(error)}`,
      );
    }
  }

  stop(): void {
    for (const { stopping } of this.#waits.values()) stopping.abort(new Error("its partition is moving"));
  }
}
