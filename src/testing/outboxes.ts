import type { OutboxRow } from "../choreography/stores/outbox-row.js";
import { type Participant, serving } from "../participants/implement.js";

/** The lease's own clock stands still, so that no row is taken twice. */
const lease = { now: 1, forMs: 1 };

/** Stands in for the participants' relays. */
export class Outboxes {
  readonly #participants: readonly Participant[];
  readonly #woken = new Map<Participant, Set<OutboxRow["kind"]>>();

  constructor(participants: readonly Participant[]) {
    this.#participants = participants;
    for (const participant of participants) {
      participant[serving].registry.relays.add((kind) => this.#wake(participant, kind));
    }
  }

  /** Takes out what has been committed. `poll` also finds the rows of `outbox.join`, which wakes no relay. */
  async take(poll: boolean): Promise<[Participant, OutboxRow][]> {
    if (poll) await this.#poll();
    const taken: [Participant, OutboxRow][] = [];
    for (const [participant, kinds] of this.#woken) {
      this.#woken.delete(participant);
      const { events } = participant.store;
      const rows: OutboxRow[] = [];
      for (const kind of kinds) {
        const scope = { source: participant.name, namespace: "skald", kind };
        // One at a time, since a batch comes in the order of its random ids and a schedule must be repeatable.
        const next = async (): Promise<OutboxRow | undefined> =>
          (await events.lease(scope, lease.now, lease.forMs, 1))[0];
        for (let row = await next(); row; row = await next()) rows.push(row);
      }
      if (rows.length > 0) await events.remove(rows.map(({ id }) => id));
      for (const row of rows) taken.push([participant, row]);
    }
    return taken;
  }

  async #poll(): Promise<void> {
    for (const participant of this.#participants) {
      const hasOutbox = participant[serving].registry.flow.reactions.some(({ on, command }) => !on && !command);
      if (hasOutbox) for (const { kind } of await participant.store.events.backlog()) this.#wake(participant, kind);
    }
  }

  #wake(participant: Participant, kind: OutboxRow["kind"]): void {
    if (kind !== "verdict") this.#woken.set(participant, (this.#woken.get(participant) ?? new Set()).add(kind));
  }
}
