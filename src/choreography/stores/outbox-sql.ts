// The statements that both the outbox's own store and the witness need.
import type { Connection } from "../../participants/stores/driver.js";
import type { MaybePromise } from "../../runtime/maybe-promise.js";
import type { OutboxRow } from "./outbox-row.js";

const add = `INSERT INTO skald_outbox (id, source, namespace, kind, name, body, created_at)
  VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO NOTHING`;

type Runner = Pick<Connection<unknown>, "run">;

export function addRow({ run }: Runner, row: OutboxRow): MaybePromise<unknown> {
  return run(add, row.id, row.source, row.namespace, row.kind, row.name, row.body, row.createdAt);
}

export function removeRows({ run }: Runner, ids: readonly string[]): MaybePromise<unknown> {
  return run(`DELETE FROM skald_outbox WHERE id IN (${marks(ids)})`, ...ids);
}

/** A parameter for each value. */
export function marks(values: readonly unknown[]): string {
  return values.map(() => "?").join();
}
