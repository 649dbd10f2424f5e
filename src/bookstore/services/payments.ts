import type { Handlers } from "../../index.js";
import type { payments } from "../contracts.js";
import type { DatabaseSpec } from "../databases.js";
import type { PaymentProvider } from "../outside/provider.js";
import { query, type Tx, write } from "../sql.js";

/** The shop's own book of payments, which has to agree with the provider's ledger. */
export interface PaymentRecord {
  readonly orderId: string;
  readonly paymentId: string;
  /** Negative for a refund. */
  readonly cents: number;
}

export const paymentsDatabase: DatabaseSpec = {
  name: "payments",
  format: 2,
  async create(tx) {
    await query(tx, "CREATE TABLE payments (order_id TEXT NOT NULL, payment_id TEXT NOT NULL, cents BIGINT NOT NULL)");
    // For the choreography alone: a saga hands the amount over with its command.
    await query(tx, "CREATE TABLE dues (order_id TEXT PRIMARY KEY, cents BIGINT, cue TEXT)");
  },
};

export function paymentsHandlers(provider: PaymentProvider): Handlers<typeof payments, Tx> {
  return {
    capture: {
      outside: true,
      // From then on `reconcile` asks what became of a charge, and it is not sent again.
      keyLifetime: "12h",
      async run({ input, key, reject }) {
        const answer = await provider.charge(key, input.orderId, input.totalCents);
        // A settle got there first. That is no decline, and `reconcile` will say what it is.
        if (answer.status === "stopped") throw new Error("the charge was stopped before it reached the provider");
        return answer.status === "approved" ? { paymentId: answer.id } : reject("declined", {});
      },
      async reconcile({ key, reject, fenced }) {
        const answer = await provider.stop(key);
        if (answer.status === "stopped") return fenced();
        return answer.status === "approved" ? { paymentId: answer.id } : reject("declined", {});
      },
      async record({ input, verdict, tx }) {
        if (verdict.outcome === "done") await book(tx, input.orderId, verdict.output.paymentId, input.totalCents);
      },
      undo: ({ output, key }) => provider.refund(key, output.paymentId),
      // This provider never forgets a key, so the same request is safe however late.
      reconcileUndo: ({ output, key }) => provider.refund(key, output.paymentId),
      recordUndo: ({ input, output, tx }) => book(tx, input.orderId, output.paymentId, -input.totalCents),
    },
  };
}

export async function book(tx: Tx, orderId: string, paymentId: string, cents: number): Promise<void> {
  await write(tx, "INSERT INTO payments VALUES (?, ?, ?)", orderId, paymentId, cents);
}

export function readPayments(tx: Tx): Promise<PaymentRecord[]> {
  return query(tx, `SELECT order_id AS "orderId", payment_id AS "paymentId", cents FROM payments ORDER BY 1, 3 DESC`);
}

export function readDues(tx: Tx): Promise<{ orderId: string; cents: number | null }[]> {
  return query(tx, `SELECT order_id AS "orderId", cents FROM dues ORDER BY 1`);
}
