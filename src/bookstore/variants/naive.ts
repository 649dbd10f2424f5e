import type { Line } from "../contracts.js";
import type { Bookstore } from "../open.js";
import { inventoryDatabase, take } from "../services/inventory.js";
import { orderingDatabase, quote } from "../services/ordering.js";
import { book, paymentsDatabase } from "../services/payments.js";
import { query } from "../sql.js";

/**
 * The checkout as one plain method, to show what a saga is for. Each call commits by itself, so whatever stops the
 * method leaves the earlier ones done, and nothing remembers to finish or undo them.
 */
export async function naiveCheckout(
  { databases, provider, carrier, mailer }: Bookstore,
  id: string,
  books: readonly Line[],
  done: (what: string) => void,
): Promise<void> {
  const { totalCents } = await databases.transaction(orderingDatabase, (tx) => quote(tx, books));
  const place = "INSERT INTO orders (id, books, total_cents, status) VALUES (?, ?, ?, 'Placed')";
  await databases.transaction(orderingDatabase, (tx) => query(tx, place, id, JSON.stringify(books), totalCents));
  done("place the order");
  await databases.transaction(inventoryDatabase, async (tx) => {
    if (await take(tx, id, id, books)) throw new Error("out of stock");
  });
  done("reserve the books");
  const payment = await provider.charge(id, id, totalCents);
  if (payment.status !== "approved") throw new Error("the payment was declined");
  await databases.transaction(paymentsDatabase, (tx) => book(tx, id, payment.id, totalCents));
  done("capture the payment");
  await databases.transaction(orderingDatabase, (tx) =>
    query(tx, "UPDATE orders SET status = 'Paid' WHERE id = ?", id),
  );
  done("mark the order as paid");
  await carrier.ship(id, id);
  done("create the shipment");
  await mailer.send(id, "confirmation", id);
  done("send the confirmation");
}
