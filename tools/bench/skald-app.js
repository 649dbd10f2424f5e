// The workload as an application for `skald serve`.
import { Session } from "node:inspector/promises";
import { contract, implement, memory, saga } from "skald-sagas";
import { z } from "zod";
import { offer } from "./support/control.js";
import { countingHandlers } from "./workload.js";

const Order = z.object({ number: z.int(), title: z.string(), quantity: z.int().positive() });
const Nothing = z.object({});

const ordering = contract("ordering", {
  place: { input: Order, output: z.object({ totalCents: z.int() }), undoable: true },
});
const inventory = contract("inventory", { reserve: { input: Order, output: Nothing, undoable: true } });
const payments = contract("payments", {
  capture: { input: Order, output: z.object({ paymentId: z.string() }), rejects: { declined: Nothing } },
});
const shipping = contract("shipping", { create: { input: Order, output: z.object({ trackingId: z.string() }) } });
const notification = contract("notification", { confirm: { input: Order, output: Nothing } });

const order = ({ input }) => input;

export const checkout = saga("checkout", { version: 1, input: Order })
  .compensable("order", ordering.place, order)
  .compensable("stock", inventory.reserve, order)
  .pivot("payment", payments.capture, order)
  .retryable("shipment", shipping.create, order)
  .retryable("confirmation", notification.confirm, order)
  .returns(({ results }) => ({ trackingId: results.shipment.trackingId }));

/** Does one step, then waits for a signal. */
export const approval = saga("approval", { version: 1, input: Order })
  .compensable("order", ordering.place, order)
  .waitFor("approved", Nothing, { timeout: "30d" })
  .returns(({ results }) => results.order);

/** Gets stuck at once, since nobody runs its participant. */
export const stranded = saga("stranded", { version: 1, input: Nothing })
  .retryable("call", contract("nobody", { call: { input: Nothing, output: Nothing } }).call, order, { retryFor: "1s" })
  .returns(() => ({}));

export default async function app({ role }) {
  const sagas = [checkout, approval, stranded];
  if (role === "engine") {
    const control = await offer(profiler());
    return { sagas, close: () => control.close() };
  }
  const { counts, ...handlers } = countingHandlers();
  const control = await offer({ counts: () => counts });
  const participants = [
    implement(ordering, memory(), { place: { run: handlers.order, undo: handlers.undoOrder } }),
    implement(inventory, memory(), { reserve: { run: handlers.stock, undo: handlers.undoStock } }),
    implement(payments, memory(), {
      capture: { run: ({ input, reject }) => handlers.payment(input) ?? reject("declined", {}) },
    }),
    implement(shipping, memory(), { create: { run: handlers.shipment } }),
    implement(notification, memory(), { confirm: { run: handlers.confirmation } }),
  ];
  return { sagas, participants, close: () => control.close() };
}

/** Profiles only while asked to, so that start-up and warm-up stay out of the profile. */
function profiler() {
  const session = new Session();
  return {
    async startProfile() {
      session.connect();
      await session.post("Profiler.enable");
      return session.post("Profiler.start");
    },
    stopProfile: async () => (await session.post("Profiler.stop")).profile,
  };
}
