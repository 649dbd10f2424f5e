import type { OutboxRow } from "../choreography/stores/outbox-row.js";
import { fromStoredText } from "../core/json-form.js";
import { type Participant, serving } from "../participants/implement.js";
import type { WorldCalls } from "./world-memory.js";

/** The lease's own clock stands still, so that no row is taken twice. */
const lease = { now: 1, forMs: 1 };

/** A row without what differs from run to run: its ids and its times. */
function gistOf({ source, kind, name, body }: OutboxRow): unknown {
  const varying = { eventId: undefined, causationId: undefined, at: undefined, trace: undefined };
  return [source, kind, name, { ...fromStoredText<object>(body), ...varying }];
}

/** Stands in for the participants' relays. */
export class Outboxes {
  readonly #participants: readonly Participant[];
  readonly #calls: WorldCalls;
  readonly #woken = new Map<Participant, Set<OutboxRow["kind"]>>();

  constructor(participants: readonly Participant[], calls: WorldCalls) {
    this.#participants = participants;
    this.#calls = calls;
    if (calls.recalls) return;
    for (const participant of participants) {
      participant[serving].registry.relays.add((kind) => this.#wake(participant, kind));
    }
  }

  /** Takes out what has been committed. `poll` also finds the rows of `outbox.join`, which wakes no relay. */
  take(poll: boolean): OutboxRow[] | Promise<OutboxRow[]> {
    if (this.#calls.isParted) return [];
    const cause = poll ? "poll the outboxes" : "empty the outboxes";
    if (this.#calls.recalls) return this.#calls.recall<OutboxRow[]>(cause);
    return this.#take(poll).then((rows) => {
      this.#calls.record(cause, rows, rows.map(gistOf), rows.length > 0);
      return rows;
    });
  }

  async #take(poll: boolean): Promise<OutboxRow[]> {
    if (poll) await this.#poll();
    const taken: OutboxRow[] = [];
    for (const [participant, kinds] of this.#woken) {
      this.#woken.delete(participant);
      const { events } = participant.store;
      const rows: OutboxRow[] = [];
      for (const kind of kinds) {
        const scope = { source: participant.name, namespace: "skald", kind };
        // One at a time, since leased rows come in the order of their random ids and a schedule must be repeatable.
        const next = async (): Promise<OutboxRow | undefined> =>
          (await events.lease(scope, lease.now, lease.forMs, 1))[0];
        for (let row = await next(); row; row = await next()) rows.push(row);
      }
      if (rows.length > 0) await events.remove(rows.map(({ id }) => id));
      taken.push(...rows);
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
