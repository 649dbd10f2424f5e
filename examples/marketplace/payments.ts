// An idempotency key only covers two calls that overlap. The provider may forget it, or answer it with an old error
// though the work was done, so every handler looks at the intent before it acts.
import { type Completion, type Implementation, implement, sqlite } from "skald-sagas";
import { openDatabase, sql } from "../database.js";
import { call } from "./http.js";
import type { Intent } from "./provider.js";
import { payments } from "./saga.js";

export interface Cashier {
  readonly participant: Implementation<typeof payments>;
  onWebhook(intentId: string): Promise<Completion | undefined>;
}

export function openCashier(dataDir: string, provider: string): Cashier {
  const read = (id: string) => call<Intent>(`${provider}/read/${encodeURIComponent(id)}`);
  const search = async (key: string) => (await call<Intent[]>(`${provider}/search/${encodeURIComponent(key)}`))[0];
  /** Returns the intent as it stands for good: cancelled, unless it was paid or declined first. */
  const cancel = (id: string) => call<Intent>(`${provider}/cancel/${id}`, {});
  const prepared = ({ id, clientSecret }: Intent) => ({ intentId: id, clientSecret });

  const db = openDatabase(dataDir, "payments", "CREATE TABLE IF NOT EXISTS takings (order_id TEXT, intent_id TEXT)");
  const participant = implement(payments, sqlite(db), {
    prepare: {
      outside: true,
      keyLifetime: "23h",
      async run({ input: { cents }, key }) {
        return prepared((await search(key)) ?? (await call(`${provider}/create`, { cents, reference: key }, key)));
      },
      async reconcile({ key, fenced }) {
        // An intent that appears after this can charge nobody: only `confirm` does that, and it will never be sent.
        const intent = await search(key);
        return intent ? prepared(intent) : fenced();
      },
      undo: ({ output }) => cancel(output.intentId),
      reconcileUndo: ({ output }) => cancel(output.intentId),
    },
    confirm: {
      outside: true,
      keyLifetime: "23h",
      async run({ input: { intentId, card }, key, reject, pending }) {
        let intent = await read(intentId);
        if (intent.status === "new")
          intent = await call(`${provider}/confirm/${intentId}`, { card, reference: key }, key);
        if (intent.status === "challenged") return pending();
        return intent.status === "paid" ? {} : reject("declined", {});
      },
      // The customer is out of time. The provider decides the race between their payment and our cancellation.
      async reconcile({ input, reject, fenced }) {
        const { status } = await cancel(input.intentId);
        return status === "paid" ? {} : status === "declined" ? reject("declined", {}) : fenced();
      },
      record({ id, input, verdict, tx }) {
        if (verdict.outcome === "done") sql(tx, "INSERT INTO takings VALUES (?, ?)", id, input.intentId);
      },
    },
  });

  /** Anyone can post a webhook, so it only says where to look. A repeat changes nothing. */
  async function onWebhook(intentId: string): Promise<Completion | undefined> {
    const { status, confirmation: key } = await read(intentId);
    if (key === undefined || (status !== "paid" && status !== "declined")) return undefined;
    return participant.complete(
      "confirm",
      key,
      status === "paid" ? { outcome: "done", output: {} } : { outcome: "rejected", code: "declined", data: {} },
    );
  }

  return { participant, onWebhook };
}
