import { fileURLToPath } from "node:url";
import { messageOf } from "../../core/errors.js";
import type { CommandMessage, Op } from "../../core/protocol.js";
import { listLetters } from "../../operator/letters.js";
import { ask } from "../../transport/wire.js";
import { checkout } from "../index.js";
import { naiveCheckout } from "../variants/naive.js";
import { withVariants } from "../variants/open.js";
import { type Demo, dune, middlemarch, nothingSold, twoDuneSold } from "./stage.js";

export const failureDemos: Record<string, Demo> = {
  sold: {
    title: "2 Dune are sold for 60.00 EUR",
    async play(stage) {
      await stage.orchestrate();
      await stage.run(checkout, "order-1", dune(2));
    },
    ending: twoDuneSold,
  },

  naive: {
    title: "The checkout as one plain method, while the carrier does not answer",
    async play(stage) {
      await stage.shop.carrier.setOutage(true);
      console.log();
      await naiveCheckout(stage.shop, "order-1", [dune(2)], (what) => console.log(`  done    ${what}`)).catch((error) =>
        console.log(`  failed  ${messageOf(error)}`),
      );
      await stage.shop.carrier.setOutage(false);
      stage.say("The carrier is back, but the method has returned, and nothing remembers the order.");
    },
    ending: { ...twoDuneSold, shipments: "none", mails: "none" },
    broken: true,
  },

  "carrier-outage": {
    title: "The same outage under a saga",
    async play(stage) {
      await stage.shop.carrier.setOutage(true);
      await stage.orchestrate();
      await stage.start(checkout, "order-1", dune(2));
      await stage.untilFailing(checkout, "order-1", "shipment");
      await stage.shop.carrier.setOutage(false);
      await stage.trace(checkout, "order-1");
    },
    ending: twoDuneSold,
  },

  declined: {
    title: "3 Middlemarch cost 135.00 EUR, and the payment is declined",
    async play(stage) {
      await stage.orchestrate();
      const { bus } = stage;
      const counts = { cmd: 0, reply: 0 };
      for (const area of ["cmd", "reply"] as const)
        bus.subscribe(`${bus.subjects.namespace}.${area}.>`, () => counts[area]++);
      await stage.run(checkout, "order-1", middlemarch(3));
      await stage.untilMails(1);
      stage.say(
        `Orchestration took ${counts.cmd + counts.reply} messages: ${counts.cmd} commands and ${counts.reply} replies.`,
      );
    },
    ending: { ...nothingSold("PaymentFailed"), mails: "cancellation" },
  },

  "out-of-stock": {
    title: "4 Dune are more than the shop has",
    async play(stage) {
      await stage.orchestrate();
      await stage.run(checkout, "order-1", dune(4));
      await stage.untilMails(1);
    },
    ending: nothingSold("OutOfStock"),
  },

  "release-before-reserve": {
    title: "A release overtakes its reserve, and the barrier keeps the late reserve from taking the books",
    async play(stage) {
      await stage.serve((await withVariants(stage.shop)).participants);
      const subject = stage.bus.subjects.command("inventory", "reserve");
      const step = { key: "demo", saga: checkout.name, id: "order-1", step: "stock", attempt: 1 };
      const send = async (op: Op): Promise<string> => {
        const message: CommandMessage = { ...step, op, input: { orderId: step.id, books: [dune(2)] } };
        return (await ask<{ outcome: string }>(stage.bus, subject, message, 60_000)).outcome;
      };
      stage.expect("The release of 2 Dune comes first, and is answered", await send("undo"), "done");
      stage.expect("Then comes the reserve, and is answered", await send("run"), "fenced");
    },
    ending: { ...nothingSold(""), orders: "none" },
  },

  timeout: {
    title: "Inventory is away for longer than its step may take",
    async play(stage) {
      const { participants } = await stage.orchestrate({ stepTimeout: 2000, without: "inventory" });
      await stage.start(checkout, "order-1", dune(2));
      await stage.until("the dead letter", async () => (await listLetters(stage.bus, {})).length > 0);
      // Nobody knows whether the books were reserved, so that step is undone too, once inventory is back.
      await stage.serve(participants.filter(({ name }) => name === "inventory"));
      await stage.trace(checkout, "order-1");
      await stage.untilMails(1);
      const letters = (await listLetters(stage.bus, {})).map(
        ({ step, cause, next }) => `${step} ${cause}, then ${next}`,
      );
      stage.expect("Dead letter", letters.join("; "), "stock timedOut, then compensating");
    },
    ending: nothingSold("TimedOut"),
  },

  crash: {
    title: "The whole application is killed just after the capture, before anything has recorded it",
    async play(stage) {
      const module = fileURLToPath(new URL("doomed-app.js", import.meta.url));
      const doomed = stage.stack.spawn(module, "all", ["--partitions", "1"]);
      await doomed.serving();
      await stage.start(checkout, "order-1", dune(2));
      stage.expect("The process ended by", String((await doomed.exited).signal), "SIGKILL");
      const { ledger, payments } = await stage.shop.state();
      stage.expect(
        "Charges",
        `${ledger.length} at the provider, ${payments.length} in the shop's book`,
        "1 at the provider, 0 in the shop's book",
      );
      stage.say("A new process reads the journal, and sends the payment again under the same key.");
      await stage.orchestrate();
      await stage.trace(checkout, "order-1");
    },
    ending: twoDuneSold,
  },
};
