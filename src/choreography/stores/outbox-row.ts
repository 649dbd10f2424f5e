import { type Keys, keyIdOf } from "../../transport/keys.js";
import { digest } from "../event-type.js";

/** One participant in one namespace. */
export interface Scope {
  readonly source: string;
  readonly namespace: string;
}

/** A message that is committed, and may not have been sent yet. */
export interface OutboxRow {
  readonly id: string;
  /** The participant whose relay sends it. */
  readonly source: string;
  /** Empty if it is whichever namespace serves that participant. */
  readonly namespace: string;
  /** A `verdict` tells the engine of an outside effect that its saga may no longer be waiting for. */
  readonly kind: "event" | "start" | "verdict";
  /** The event's or the saga's. */
  readonly name: string;
  /** The message, as stored text. One that cannot be decrypted is leased as it is, so that it holds up no other. */
  readonly body: string;
  readonly createdAt: number;
}

/** The unsent rows of one kind. */
export interface Backlog extends Pick<OutboxRow, "source" | "namespace" | "kind"> {
  readonly count: number;
  readonly oldestAt: number;
}

type Body = Pick<OutboxRow, "id" | "body">;

/** A kept copy that goes back into the outbox is encrypted already. */
export function encryptRow<Row extends Body>(keys: Keys, row: Row): Row {
  return keyIdOf(row.body) ? row : { ...row, body: keys.encryptText(row.body, `outbox row ${row.id}`) };
}

export function decryptRow(keys: Keys, row: OutboxRow): OutboxRow {
  return { ...row, body: keys.decryptText(row.body, `outbox row ${row.id}`) };
}

/** What the ids of a saga's starts begin with, so that one is found without reading any body. */
export function startPrefix(saga: string, id: string): string {
  return `${digest(saga, id)}-`;
}
