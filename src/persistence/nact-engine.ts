import type { Summary } from "../core/answer.js";
import type { SagaEvent } from "../core/events.js";
import type { SagaState } from "../core/state.js";
import { unpackDecisions } from "./journal.js";
import { readableDecisions } from "./lost-sagas.js";
import type { PartitionStore } from "./partition-store.js";

/** What a saga's actor persists. Replay gives back the events alone. */
export interface Recorded {
  readonly events: readonly SagaEvent[];
  readonly state: SagaState;
  readonly summary: Summary;
}

interface Replayed {
  readonly data: Pick<Recorded, "events">;
  readonly sequenceNumber: number;
}

/** nact's persistence engine, over one partition. Journals are short, so it takes no snapshots. */
export class JournalEngine {
  readonly #store: PartitionStore;

  constructor(store: PartitionStore) {
    this.#store = store;
  }

  events(key: string): Replayed[] {
    const entry = this.#store.entries.get(key);
    // An unreadable saga is marked stuck when that is found out, so no other pays for the trial.
    const decisions = entry?.status === "stuck" ? readableDecisions(entry) : unpackDecisions(entry?.journal ?? "");
    return decisions.map((events, index) => ({ data: { events }, sequenceNumber: index + 1 }));
  }

  latestSnapshot(): undefined {
    return undefined;
  }

  persist({ key, data }: { key: string; data: Recorded }): Promise<void> {
    return this.#store.append(key, data.events, data.state, data.summary);
  }
}
