import type { SagaDefinition } from "../../core/definition.js";
import { checkout } from "../index.js";
import { requestCancel, wishToCancel } from "../isolation/cancel.js";
import { DeliveryEdited, labelPrinter, labelsDatabase, readLabel } from "../isolation/version-file.js";
import { pessimistic, refund, screened } from "../variants/checkouts.js";
import { type Demo, dune, middlemarch, nothingSold, type Stage, twoDuneSold } from "./stage.js";

/** Starts an order, and keeps it at its payment by taking the provider down. */
async function holdAtPayment(stage: Stage, ...start: Parameters<Stage["start"]>): Promise<void> {
  await stage.shop.provider.setOutage(true);
  await stage.start(...start);
  await stage.untilFailing(start[0], start[1], "payment");
}

/** The first order costs 105.00 EUR and will be declined. The second comes while that is undecided. */
async function raceForLastCopy(stage: Stage, saga: SagaDefinition): Promise<void> {
  await stage.shop.restock({ Middlemarch: 1 });
  await stage.orchestrate();
  await holdAtPayment(stage, saga, "order-1", middlemarch(1), dune(2));
  await stage.start(saga, "order-2", middlemarch(1));
  await stage.client.outcome(saga, "order-2", { until: "lock" });
  await stage.shop.provider.setOutage(false);
  for (const id of ["order-1", "order-2"]) await stage.trace(saga, id);
  await stage.untilMails(2);
}

export const isolationDemos: Record<string, Demo> = {
  "semantic-lock": {
    title: "A customer cancels while the payment is under way, and is refused",
    async play(stage) {
      await stage.orchestrate();
      await holdAtPayment(stage, checkout, "order-1", dune(2));
      const answer = await requestCancel(stage.shop, "order-1");
      stage.expect("The cancel", Object.values(answer).join(" with "), "refused with order.payment-pending");
      await stage.shop.provider.setOutage(false);
      await stage.trace(checkout, "order-1");
    },
    ending: twoDuneSold,
  },

  "cancel-wish": {
    title: "The same cancel is noted, and a refund saga follows the checkout",
    async play(stage) {
      await stage.orchestrate();
      await holdAtPayment(stage, checkout, "order-1", dune(2));
      stage.expect("The cancel", (await wishToCancel(stage.shop, "order-1")).outcome, "noted");
      await stage.shop.provider.setOutage(false);
      for (const saga of [checkout, refund]) await stage.trace(saga, "order-1");
    },
    ending: { ...nothingSold("Refunded"), provider: "charge, refund", shipments: "track-1 cancelled" },
  },

  "commutative-release": {
    title: "A release adds back, so it keeps what another order took meanwhile",
    async play(stage) {
      await stage.orchestrate();
      await holdAtPayment(stage, checkout, "order-1", middlemarch(3));
      await stage.start(checkout, "order-2", middlemarch(1));
      await stage.untilFailing(checkout, "order-2", "payment");
      await stage.shop.provider.setOutage(false);
      for (const id of ["order-1", "order-2"]) await stage.trace(checkout, id);
      await stage.untilMails(2);
    },
    ending: {
      orders: "order-1 Cancelled (PaymentFailed), order-2 Paid",
      stock: "Dune 3, Middlemarch 4",
      captured: "45.00 EUR",
      shipments: "track-1",
    },
  },

  "reread-price": {
    title: "The price changes in the middle of a checkout, and is read again before the payment",
    async play(stage) {
      const { participants } = await stage.orchestrate({ without: "inventory" });
      await stage.client.run(checkout, { id: "order-1", input: { books: [dune(2)] }, until: "order" });
      await stage.shop.setPrice("Dune", 35_00);
      await stage.serve(participants.filter(({ name }) => name === "inventory"));
      await stage.trace(checkout, "order-1");
      await stage.untilMails(1);
    },
    ending: nothingSold("PriceChanged"),
  },

  "dirty-read": {
    title: "A doomed order holds the last Middlemarch, and another customer is turned away",
    play: (stage) => raceForLastCopy(stage, checkout),
    ending: {
      ...nothingSold(""),
      orders: "order-1 Cancelled (PaymentFailed), order-2 Cancelled (OutOfStock)",
      stock: "Dune 3, Middlemarch 1",
    },
  },

  "pessimistic-view": {
    title: "The same two orders, with the books taken behind the pivot",
    play: (stage) => raceForLastCopy(stage, pessimistic),
    ending: {
      orders: "order-1 Cancelled (PaymentFailed), order-2 Paid",
      stock: "Dune 3, Middlemarch 0",
      captured: "45.00 EUR",
      shipments: "track-1",
    },
  },

  "version-file": {
    title: "Three edits of a delivery arrive as 3, 1, 2, and are applied as 1, 2, 3",
    async play(stage) {
      const store = await stage.shop.databases.store(labelsDatabase);
      const printer = labelPrinter(store);
      const outbox = printer.outbox({ publishes: [DeliveryEdited] });
      const running = await stage.serve([printer]);
      const edits = [
        [{ version: 3, op: "note", text: "ring twice" }, ""],
        [{ version: 1, op: "move", text: "1 Old Road" }, "1 Old Road"],
        [{ version: 2, op: "move", text: "2 New Street" }, "2 New Street (ring twice)"],
      ] as const;
      for (const [index, [edit, wanted]] of edits.entries()) {
        await outbox.transaction(({ publish }) => publish(DeliveryEdited, { orderId: "order-1", ...edit }));
        await stage.until("the edit", () => running.report().some(({ counts }) => (counts?.handled ?? 0) > index));
        const label = await store.transaction((tx) => readLabel(tx, "order-1"));
        stage.expect(
          `After edit ${edit.version} (${edit.op}: ${edit.text}) the label is`,
          `"${label?.text}"`,
          `"${wanted}"`,
        );
      }
    },
    ending: { ...nothingSold(""), orders: "none" },
  },

  "risk-based": {
    title: "A cheap order takes the plain checkout, and an expensive one the checkout with a fraud check",
    async play(stage) {
      const { submitOrder } = await stage.orchestrate();
      stage.expect("1 Dune for 30.00 EUR takes", await submitOrder("order-1", { books: [dune(1)] }), checkout.name);
      await stage.trace(checkout, "order-1");
      const chosen = await submitOrder("order-2", { books: [middlemarch(2)] });
      stage.expect("2 Middlemarch for 90.00 EUR take", chosen, screened.name);
      await stage.trace(screened, "order-2");
    },
    ending: {
      orders: "order-1 Paid, order-2 Paid",
      stock: "Dune 2, Middlemarch 3",
      captured: "120.00 EUR",
      shipments: "track-1, track-2",
    },
  },
};
