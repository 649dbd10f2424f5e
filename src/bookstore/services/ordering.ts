import { type Handlers, SkaldError } from "../../index.js";
import type { Line, ordering } from "../contracts.js";
import type { DatabaseSpec } from "../databases.js";
import { query, type Tx, write } from "../sql.js";

export type OrderStatus = "Placed" | "PaymentPending" | "Paid" | "Cancelled";

export interface OrderRecord {
  readonly id: string;
  readonly books: readonly Line[];
  readonly totalCents: number;
  readonly status: OrderStatus;
  /** Why it is cancelled. */
  readonly reason: string | null;
}

const maxPriceCents = 100_000_00;

const reasons = new Map([
  ["declined", "PaymentFailed"],
  ["outOfStock", "OutOfStock"],
  ["priceChanged", "PriceChanged"],
  ["suspected", "Fraud"],
  ["timedOut", "TimedOut"],
  ["cancelled", "Requested"],
]);

export const orderingDatabase: DatabaseSpec = {
  name: "ordering",
  format: 2,
  async create(tx) {
    await query(tx, "CREATE TABLE prices (title TEXT PRIMARY KEY, cents BIGINT NOT NULL)");
    await query(tx, "INSERT INTO prices VALUES ('Dune', 3000), ('Middlemarch', 4500)");
    await query(
      tx,
      `CREATE TABLE orders (id TEXT PRIMARY KEY, books TEXT NOT NULL, total_cents BIGINT NOT NULL,
        status TEXT NOT NULL, reason TEXT, locked_by TEXT, email TEXT, cancel_wished INTEGER NOT NULL DEFAULT 0)`,
    );
  },
};

export const orderingHandlers: Handlers<typeof ordering, Tx> = {
  place: {
    async run({ input: { orderId, books }, tx, reject }) {
      const { totalCents, unknown } = await quote(tx, books);
      if (unknown) return reject("unknownBook", { title: unknown });
      const insert = `INSERT INTO orders (id, books, total_cents, status) VALUES (?, ?, ?, 'Placed')
        ON CONFLICT (id) DO NOTHING`;
      const placed = await write(tx, insert, orderId, JSON.stringify(books), totalCents);
      // The engine forgets an id some days after its saga ends. The order keeps its number for good.
      return placed ? { totalCents } : reject("duplicateOrder", {});
    },
    // An undo is no rollback: the order stays on record, with the reason.
    async undo({ input, tx, failure }) {
      const reason = reasons.get(failure?.code ?? "") ?? "Failed";
      const cancel = "UPDATE orders SET status = 'Cancelled', reason = ? WHERE id = ? AND status <> 'Cancelled'";
      await write(tx, cancel, reason, input.orderId);
    },
  },

  // A semantic lock: while the payment is under way, the customer cannot cancel the order.
  lock: {
    async run({ input: { orderId, totalCents }, key, tx, reject }) {
      const lock = `UPDATE orders SET status = 'PaymentPending', locked_by = ?
        WHERE id = ? AND status = 'Placed' RETURNING books`;
      const [order] = await query<{ books: string }>(tx, lock, key, orderId);
      if (!order) return reject("orderCancelled", {});
      const today = await quote(tx, JSON.parse(order.books));
      return today.totalCents === totalCents ? {} : reject("priceChanged", {});
    },
    async undo({ input, key, tx }) {
      const unlock = "UPDATE orders SET status = 'Placed', locked_by = NULL WHERE id = ? AND locked_by = ?";
      await write(tx, unlock, input.orderId, key);
    },
  },

  markPaid: {
    async run({ input, tx }) {
      const pay = "UPDATE orders SET status = 'Paid', locked_by = NULL WHERE id = ? AND status <> 'Cancelled'";
      const paid = await write(tx, pay, input.orderId);
      if (!paid) throw new Error("the order is missing or cancelled, so it cannot be marked as paid");
      return {};
    },
  },
};

export async function quote(tx: Tx, books: readonly Line[]): Promise<{ totalCents: number; unknown?: string }> {
  let totalCents = 0;
  for (const { title, quantity } of books) {
    const [price] = await query<{ cents: number }>(tx, "SELECT cents FROM prices WHERE title = ?", title);
    if (!price) return { totalCents: Number.NaN, unknown: title };
    totalCents += price.cents * quantity;
  }
  return { totalCents };
}

export async function setPrice(tx: Tx, title: string, cents: number): Promise<void> {
  if (!Number.isInteger(cents) || cents < 0 || cents > maxPriceCents) {
    throw new SkaldError("invalid", `a price must be a whole number of cents from 0 to ${maxPriceCents}`);
  }
  const upsert = "INSERT INTO prices VALUES (?, ?) ON CONFLICT (title) DO UPDATE SET cents = excluded.cents";
  await write(tx, upsert, title, cents);
}

/** A customer's own cancel, which no saga knows of. Only an order that is still Placed gives way. */
export async function cancelOrder(tx: Tx, id: string): Promise<OrderStatus | undefined> {
  await write(
    tx,
    "UPDATE orders SET status = 'Cancelled', reason = 'Requested' WHERE id = ? AND status = 'Placed'",
    id,
  );
  const [order] = await query<OrderRecord>(tx, "SELECT status FROM orders WHERE id = ?", id);
  return order?.status;
}

export async function readOrders(tx: Tx): Promise<OrderRecord[]> {
  const select = `SELECT id, books, total_cents AS "totalCents", status, reason FROM orders ORDER BY id`;
  const orders = await query<Omit<OrderRecord, "books"> & { books: string }>(tx, select);
  return orders.map((order) => ({ ...order, books: JSON.parse(order.books) }));
}
