import fc from "fast-check";
import { expect, test } from "vitest";
import { choreographed } from "../../src/bookstore/choreography/open.js";
import { capturedCents, openBookstore, violations } from "../../src/bookstore/index.js";
import { serving } from "../../src/participants/implement.js";
import { worldOn } from "../choreography/fixtures.js";
import { cleanUp, describePostgres, startBroker, startPostgres, until } from "../support/index.js";
import { line, orderAt } from "./orders.js";

const orders = {
  sold: { books: [line("Middlemarch", 1)], email: "reader@example.com" },
  declined: { books: [line("Middlemarch", 3)], email: "other@example.com" },
  short: { books: [line("Dune", 4)] },
  "half short": { books: [line("Middlemarch", 1), line("Emma", 1)] },
  bulk: { books: [line("Dune", 3)] },
};

async function open(location, options) {
  const shop = await openBookstore({ ...location, only: [] });
  await shop.setPrice("Emma", 100);
  return { shop, ...(await choreographed(shop, options)) };
}

function expectEnding(state, fraudCheck) {
  expect(violations(state)).toEqual([]);
  expect(Object.fromEntries(state.orders.map(({ id, status, reason }) => [id, reason ?? status]))).toEqual({
    sold: "Paid",
    declined: fraudCheck ? "Fraud" : "PaymentFailed",
    short: "OutOfStock",
    "half short": "OutOfStock",
    bulk: fraudCheck ? "Fraud" : "Paid",
  });
  expect(capturedCents(state.ledger)).toBe(fraudCheck ? 45_00 : 135_00);
  expect(state.mails.flatMap(({ target }) => target ?? []).sort()).toEqual(["other@example.com", "reader@example.com"]);
  expect(state.mails).toHaveLength(5);
}

test("it ends right in whatever order its events come, each of them twice", async () => {
  const property = fc.asyncProperty(fc.infiniteStream(fc.nat()), fc.boolean(), async (choices, fraudCheck) => {
    const { shop, participants, placeOrder } = await open({ inMemory: true }, { fraudCheck });
    for (const [id, order] of Object.entries(orders)) await placeOrder(id, order);
    const waiting = [];
    do {
      const [next] = waiting.splice(choices.next().value % waiting.length, 1);
      if (next) expect(await next()).toBeUndefined();
      for (const { name, store } of participants) {
        for (const row of await store.events.lease({ source: name, namespace: "skald", kind: "event" }, 1, 1, 99)) {
          for (const other of participants) {
            const subscription = other[serving].registry.subscriptions.get(row.name);
            if (subscription) waiting.push(...Array(2).fill(() => subscription.deliver(JSON.parse(row.body))));
          }
        }
      }
    } while (waiting.length > 0);
    expectEnding(await shop.state(), fraudCheck);
    await shop.close();
  });
  await fc.assert(property, { seed: 6, numRuns: 30, endOnFailure: true });
});

test("one order never runs in both styles, and a customer cannot cancel under a payment that is on its way", async () => {
  const shop = await openBookstore({ inMemory: true });
  cleanUp(shop.close);
  const { placeOrder } = await choreographed(shop);
  const books = [line("Dune", 1)];
  expect([await orderAt(shop, "a", books).play(), await placeOrder("a", { books })]).toEqual([
    "done",
    "duplicateOrder",
  ]);
  expect([await placeOrder("b", { books }), await orderAt(shop, "b", books).play()]).toEqual([
    "placed",
    "duplicateOrder",
  ]);
  expect(await shop.cancelOrder("b")).toBe("PaymentPending");
  await expect(placeOrder("c", { books: [line("Ulysses", 1)] })).rejects.toThrow('no book "Ulysses"');
  expect((await shop.state()).orders.map(({ id }) => id)).toEqual(["a", "b"]);
});

describePostgres("on PostgreSQL", () => {
  test("two replicas of every service finish all orders with no engine, through an outage of the carrier", async () => {
    const location = { postgresUrl: await (await startPostgres()).createDatabase() };
    const world = await worldOn(await startBroker());
    const replicas = [await open(location), await open(location)];
    const [{ shop, placeOrder }] = replicas;
    for (const replica of replicas) {
      cleanUp(replica.shop.close);
      await world.serve(replica.participants);
    }
    await shop.carrier.setOutage(true);
    await Promise.all(Object.entries(orders).map(([id, order]) => placeOrder(id, order)));
    await until("the shipments to fail", async () => (await world.state("eventretries")).messages >= 2);
    await shop.carrier.setOutage(false);
    const over = (state) => state.mails.length === 5 && violations(state).length === 0 && state;
    expectEnding(await until("the end", async () => over(await shop.state())), false);
  });
});
