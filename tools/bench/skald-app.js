// The workload as an application for `skald serve`.
import pg from "pg";
import { contract, implement, memory, postgres, saga, sqlite } from "skald-sagas";
import { z } from "zod";
import { openSqlite, parametersOf, poolSize, postgresUpdates, sqliteUpdates } from "./databases.js";
import { offer } from "./support/control.js";
import { mapValues } from "./support/figures.js";
import { profiling } from "./support/profiler.js";
import { countingHandlers, outputOf, services, steps } from "./workload.js";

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
    const control = await offer(profiling());
    return { sagas, close: () => control.close() };
  }
  const { work = "counting", ...settings } = JSON.parse(process.env.BENCH_WORK ?? "{}");
  const { stores, handlers, counts } = works[work](settings);
  const control = await offer({ counts: () => counts, ...profiling() });
  const participants = [
    implement(ordering, stores.order, { place: { run: handlers.order, undo: handlers.undoOrder } }),
    implement(inventory, stores.stock, { reserve: { run: handlers.stock, undo: handlers.undoStock } }),
    implement(payments, stores.payment, { capture: { run: handlers.payment } }),
    implement(shipping, stores.shipment, { create: { run: handlers.shipment } }),
    implement(notification, stores.confirmation, { confirm: { run: handlers.confirmation } }),
  ];
  return { sagas, participants, close: () => control.close() };
}

const answer = (output, { reject }) => output ?? reject("declined", {});

/** The stores and handlers of each kind of work. */
const works = {
  counting() {
    const { counts, ...counters } = countingHandlers();
    const handlers = mapValues(counters, (count) => (context) => answer(count(context.input), context));
    return { stores: Object.fromEntries(services.map((service) => [service, memory()])), handlers, counts };
  },
  sqlite({ places }) {
    const databases = mapValues(places, openSqlite);
    const handlers = mapValues(steps, ({ service, update }, name) => {
      const statement = databases[service].prepare(sqliteUpdates[update]);
      return (context) => answer(outputOf(name, statement.run(parametersOf(context.input)).changes), context);
    });
    return { stores: mapValues(databases, (db) => sqlite(db)), handlers };
  },
  postgres({ places, shared }) {
    const options = shared ? { shareTransactions: true } : {};
    const store = (connectionString) => postgres(new pg.Pool({ connectionString, max: poolSize }), options);
    const handlers = mapValues(steps, ({ update }, name) => async (context) => {
      const { rowCount } = await context.tx.query(postgresUpdates[update], parametersOf(context.input));
      return answer(outputOf(name, rowCount), context);
    });
    return { stores: mapValues(places, store), handlers };
  },
};
