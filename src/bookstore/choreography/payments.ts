import type { EventType, Outgoing, Subscriber } from "../../index.js";
import type { PaymentProvider } from "../outside/provider.js";
import { book } from "../services/payments.js";
import { query, type Tx } from "../sql.js";
import { OrderPlaced, OutOfStock, PaymentCaptured, PaymentDue, PaymentFailed, StockReserved } from "./events.js";

type OrderEvent = typeof PaymentFailed | typeof StockReserved | typeof OutOfStock;

export interface Cues {
  /** The event that lets the payment go ahead. */
  readonly go: OrderEvent;
  /** Every other way for an order to end before its payment. Leave one out, and its amount is kept for ever. */
  readonly stop: readonly OrderEvent[];
}

export function paymentsReacts(
  payments: Subscriber<Tx>,
  provider: PaymentProvider,
  { go, stop }: Cues = { go: StockReserved, stop: [OutOfStock] },
): Subscriber<Tx> {
  const publishes: EventType[] = [PaymentDue];
  payments.on(OrderPlaced, { publishes, run: ({ data, ...rest }) => meet(rest, data.orderId, data.totalCents, null) });
  payments.on(go, { publishes, run: ({ data, ...rest }) => meet(rest, data.orderId, null, "go") });
  for (const type of stop) payments.on(type, { run: ({ data, ...rest }) => meet(rest, data.orderId, null, "stop") });

  return payments.on(PaymentDue, {
    outside: true,
    from: "oldest",
    // This provider never forgets a key.
    keyLifetime: "100y",
    publishes: [PaymentCaptured, PaymentFailed],
    run: ({ data, key }) => provider.charge(key, data.orderId, data.totalCents),
    async record({ data: { orderId, totalCents }, result, tx, publish }) {
      if (result.status !== "approved") return publish(PaymentFailed, { orderId });
      await book(tx, orderId, result.id, totalCents);
      publish(PaymentCaptured, { orderId, paymentId: result.id });
    },
  });
}

/** The amount and the cue come in either order. The first waits in a row, and the second acts and drops that row. */
async function meet(
  { tx, publish }: Outgoing & { readonly tx: Tx },
  orderId: string,
  cents: number | null,
  cue: "go" | "stop" | null,
): Promise<void> {
  const merge = `INSERT INTO dues VALUES (?, ?, ?) ON CONFLICT (order_id) DO UPDATE
    SET cents = coalesce(dues.cents, excluded.cents), cue = coalesce(dues.cue, excluded.cue) RETURNING cents, cue`;
  const [due] = await query<{ cents: number | null; cue: string | null }>(tx, merge, orderId, cents, cue);
  if (!due?.cue || due.cents === null) return;
  await query(tx, "DELETE FROM dues WHERE order_id = ?", orderId);
  if (due.cue === "go") publish(PaymentDue, { orderId, totalCents: due.cents });
}
