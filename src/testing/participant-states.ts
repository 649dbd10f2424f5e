import { hash } from "node:crypto";
import { toStoredText } from "../core/json-form.js";
import { toPayload } from "../core/payload.js";
import { type Participant, serving } from "../participants/implement.js";
import type { World } from "./check.js";

/** All of a row that the barrier goes by, apart from its times, for which `KeyAges` stands. */
const barrierRows = `SELECT command, key, state, input, reply, seen, undo_started_at IS NULL AS not_undoing
  FROM skald_barrier ORDER BY command, key`;

/** Whether each participant's state is known by itself. Outboxes and webhooks join participants in ways that it does not show. */
export function tellsStates({ stateOf, finishPending, participants }: World): boolean {
  const standsAlone = (participant: Participant): boolean =>
    participant.store.driver !== undefined &&
    participant[serving].registry.flow.reactions.every(
      ({ publishes, starts }) => publishes.length + starts.length === 0,
    );
  return stateOf !== undefined && !finishPending && participants.every(standsAlone);
}

/** Names what the world says of a participant's data, and after a space its barrier. */
export async function digestOf(world: World, name: string): Promise<string> {
  const { store } = world.participants.find((participant) => participant.name === name) as Participant;
  await store.rows.open();
  const rows = await store.driver?.transaction(({ all }) => all(barrierRows));
  const data = toPayload(await world.stateOf?.(name), `stateOf(${name})`);
  return [[name, data], rows].map((part) => hash("sha256", toStoredText(part), "base64")).join(" ");
}

/** The part of a digest that invariants can read. */
export function withoutBarrier(digest: string): string {
  return digest.split(" ", 1)[0] as string;
}
