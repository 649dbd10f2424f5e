import { type Handlers, SkaldError } from "../../index.js";
import { byTitle, type inventory, type Line } from "../contracts.js";
import type { DatabaseSpec } from "../databases.js";
import { query, type Tx, write } from "../sql.js";

export interface StockRecord {
  readonly title: string;
  readonly available: number;
  /** All copies that the shop has had: those available, and those reserved for an order. */
  readonly supplied: number;
}

export interface Reservation extends Line {
  readonly orderId: string;
}

export const openingStock: Readonly<Record<string, number>> = { Dune: 3, Middlemarch: 5 };

export const inventoryDatabase: DatabaseSpec = {
  name: "inventory",
  format: 1,
  async create(tx) {
    await query(tx, "CREATE TABLE stock (title TEXT PRIMARY KEY, available BIGINT NOT NULL, supplied BIGINT NOT NULL)");
    await query(
      tx,
      "CREATE TABLE reservations (key TEXT NOT NULL, order_id TEXT NOT NULL, title TEXT NOT NULL, quantity BIGINT NOT NULL)",
    );
    await query(tx, "CREATE INDEX reservations_key ON reservations (key)");
    await restock(tx, openingStock);
  },
};

export const inventoryHandlers: Handlers<typeof inventory, Tx> = {
  reserve: {
    async run({ input, key, tx, reject }) {
      const title = await take(tx, key, input.orderId, input.books);
      // A rejection also rolls back the lines taken so far.
      return title === undefined ? {} : reject("outOfStock", { title });
    },
    async undo({ input, key, tx }) {
      await write(tx, "DELETE FROM reservations WHERE key = ?", key);
      await addBack(tx, input.books);
    },
  },
};

/** Reserves the books, or returns the first title that is short. The caller must then roll back. */
export async function take(tx: Tx, key: string, orderId: string, books: readonly Line[]): Promise<string | undefined> {
  const lines = byTitle(books);
  for (const { title, quantity } of lines) {
    await write(tx, "INSERT INTO reservations VALUES (?, ?, ?, ?)", key, orderId, title, quantity);
  }
  // The stock comes last, because every other order of a title waits from its update until the commit.
  for (const { title, quantity } of lines) {
    const update = "UPDATE stock SET available = available - ? WHERE title = ? AND available >= ?";
    const taken = await write(tx, update, quantity, title, quantity);
    if (!taken) return title;
  }
  return undefined;
}

/** Writing the old count would erase what other orders have done since. */
async function addBack(tx: Tx, books: readonly Line[]): Promise<void> {
  for (const { title, quantity } of byTitle(books)) {
    await write(tx, "UPDATE stock SET available = available + ? WHERE title = ?", quantity, title);
  }
}

export async function releaseOrder(tx: Tx, orderId: string): Promise<void> {
  await addBack(tx, await query(tx, "DELETE FROM reservations WHERE order_id = ? RETURNING title, quantity", orderId));
}

/** Brings the available copies of each title to a count. */
export async function restock(tx: Tx, counts: Readonly<Record<string, number>>): Promise<void> {
  const upsert = `INSERT INTO stock VALUES (?, ?, ?) ON CONFLICT (title) DO UPDATE
    SET available = excluded.available, supplied = stock.supplied + excluded.available - stock.available`;
  for (const { title, quantity } of byTitle(Object.entries(counts).map(([title, quantity]) => ({ title, quantity })))) {
    if (!Number.isSafeInteger(quantity) || quantity < 0) {
      throw new SkaldError("invalid", "a count of copies must be a whole number from 0");
    }
    await write(tx, upsert, title, quantity, quantity);
  }
}

export function readStock(tx: Tx): Promise<StockRecord[]> {
  return query(tx, "SELECT title, available, supplied FROM stock ORDER BY title");
}

export function readReservations(tx: Tx): Promise<Reservation[]> {
  return query(tx, `SELECT order_id AS "orderId", title, quantity FROM reservations ORDER BY order_id, title`);
}
