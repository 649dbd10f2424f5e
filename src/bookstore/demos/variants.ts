import { authorizeFirst, chargeFirst, screened } from "../variants/checkouts.js";
import { playEvents } from "./choreography.js";
import { type Demo, dune, nothingSold, twoDuneSold } from "./stage.js";

export const variantDemos: Record<string, Demo> = {
  "authorize-first": {
    title: "The money is held first, and captured once the shipment exists",
    async play(stage) {
      await stage.orchestrate();
      await stage.run(authorizeFirst, "order-1", dune(2));
    },
    ending: { ...twoDuneSold, provider: "authorize, capture" },
  },

  "authorize-void": {
    title: "That checkout is cancelled while the carrier is down, and the hold is voided",
    async play(stage) {
      await stage.shop.carrier.setOutage(true);
      await stage.orchestrate();
      await stage.start(authorizeFirst, "order-1", dune(2));
      await stage.untilFailing(authorizeFirst, "order-1", "shipment");
      await stage.client.cancel(authorizeFirst, "order-1");
      await stage.shop.carrier.setOutage(false);
      await stage.trace(authorizeFirst, "order-1");
      await stage.untilMails(1);
    },
    ending: { ...nothingSold("Requested"), provider: "authorize, void", shipments: "track-1 cancelled" },
  },

  "charge-first": {
    title: "With no pivot, a late cancel takes back the shipment, the books and the money, in reverse",
    async play(stage) {
      await stage.shop.carrier.setOutage(true);
      await stage.orchestrate();
      await stage.start(chargeFirst, "order-1", dune(2));
      await stage.untilFailing(chargeFirst, "order-1", "shipment");
      await stage.shop.cancelOrder("order-1");
      await stage.shop.carrier.setOutage(false);
      await stage.trace(chargeFirst, "order-1");
      await stage.untilMails(1);
    },
    ending: { ...nothingSold("Requested"), provider: "charge, refund", shipments: "track-1 cancelled" },
  },

  fraud: {
    title: "A fraud check stops an order of 3 Dune. It is one more line in the saga",
    async play(stage) {
      await stage.orchestrate();
      await stage.run(screened, "order-1", dune(3));
      await stage.untilMails(1);
    },
    ending: nothingSold("Fraud"),
  },

  "fraud-choreography": {
    title: "The same check with no coordinator. Ordering, inventory and payments all have to change",
    play: (stage) => playEvents(stage, dune(3), { fraudCheck: true }),
    ending: nothingSold("Fraud"),
  },
};
