// Each anomaly is provoked on the real services, and then met by its countermeasure.
import { beforeAll, expect, test } from "vitest";
import { choreographed } from "../../src/bookstore/choreography/open.js";
import { inventory, ordering, payments } from "../../src/bookstore/contracts.js";
import { capturedCents, checkout, openBookstore, violations } from "../../src/bookstore/index.js";
import { requestCancel, wishToCancel } from "../../src/bookstore/isolation/cancel.js";
import { applyEdit, labelPrinter, labelsDatabase, readLabel } from "../../src/bookstore/isolation/version-file.js";
import { inventoryDatabase, inventoryHandlers } from "../../src/bookstore/services/inventory.js";
import { orderingDatabase, orderingHandlers } from "../../src/bookstore/services/ordering.js";
import { query } from "../../src/bookstore/sql.js";
import { pessimistic, refund, screened } from "../../src/bookstore/variants/checkouts.js";
import { sagas, withVariants } from "../../src/bookstore/variants/open.js";
import { createClient, implement, saga, startEngine } from "../../src/index.js";
import { serving } from "../../src/participants/implement.js";
import { envelope, worldOn } from "../choreography/fixtures.js";
import { type Broker, cleanUp, startBroker, until } from "../support/index.js";
import { line, orderAt } from "./orders.js";

const total = ({ id, results }) => ({ orderId: id, totalCents: results.order.totalCents });
const lines = ({ id, input }) => ({ orderId: id, books: input.books });

/** The checkout without its `lock` step, which is both the semantic lock and the second look at the price. */
const unguarded = saga("unguarded", { version: 1, input: checkout.input })
  .compensable("order", ordering.place, lines)
  .compensable("stock", inventory.reserve, lines)
  .pivot("payment", payments.capture, total)
  .returns();

const hasty = saga("hasty", { version: 1, input: checkout.input })
  .compensable("order", ordering.place, lines)
  .compensable("lock", ordering.lock, total)
  .pivot("payment", payments.capture, total, { timeout: 200 })
  .returns();

let broker: Broker;
beforeAll(async () => {
  broker = await startBroker();
});

async function openShop() {
  const shop = await openBookstore({ inMemory: true });
  cleanUp(shop.close);
  return shop;
}

async function running({ without = undefined } = {}) {
  const shop = await openShop();
  const world = await worldOn(broker);
  const { participants, submitOrder } = await withVariants(shop);
  await world.serve(participants.filter(({ name }) => name !== without));
  const engine = await startEngine(world.bus, { sagas: [...sagas, unguarded, hasty], partitions: 1 });
  cleanUp(() => engine.stop());
  const client = createClient(world.bus);
  const saw = (which, id, type, step) =>
    until(`${type} of ${step}`, async () =>
      (await client.get(which, id, { history: true })).history.some((each) => each.type === type && each.step === step),
    );
  return {
    shop,
    client,
    saw,
    submitOrder,
    comeBack: () => world.serve(participants.filter(({ name }) => name === without)),
    async holdAtPayment(which, id, ...books) {
      await shop.provider.setOutage(true);
      await client.start(which, { id, input: { books } });
      await saw(which, id, "attemptFailed", "payment");
    },
    async finish(which, id) {
      await shop.provider.setOutage(false);
      const answer = await until("the saga", () => client.outcome(which, id));
      return answer.failure?.code ?? answer.status;
    },
  };
}

const summary = async (shop) => {
  const { orders, ledger } = await shop.state();
  return [...orders.map(({ status, reason }) => reason ?? status), capturedCents(ledger)];
};

test("lost update: without the semantic lock, a customer is told that the order is cancelled, and is charged", async () => {
  const { shop, holdAtPayment, finish } = await running();
  await holdAtPayment(unguarded, "a", line("Dune", 2));
  expect(await requestCancel(shop, "a")).toEqual({ outcome: "cancelled" });
  expect([await finish(unguarded, "a"), await summary(shop)]).toEqual(["completed", ["Requested", 60_00]]);
});

test("the semantic lock refuses that cancel", async () => {
  const { shop, holdAtPayment, finish } = await running();
  await holdAtPayment(checkout, "a", line("Dune", 2));
  expect(await requestCancel(shop, "a")).toEqual({ outcome: "refused", code: "order.payment-pending" });
  expect([await finish(checkout, "a"), await summary(shop)]).toEqual(["completed", ["Paid", 60_00]]);
  const late = [await requestCancel(shop, "a"), await wishToCancel(shop, "a"), await wishToCancel(shop, "b")];
  expect(late.map(({ code }) => code)).toEqual(["order.paid", "order.paid", "order.not-found"]);
});

test("the saga's timeout and its settle free the lock", async () => {
  const { shop, client, saw, comeBack, finish } = await running({ without: "payments" });
  await client.start(hasty, { id: "a", input: { books: [line("Dune", 1)] } });
  await saw(hasty, "a", "settleStarted", "payment");
  expect((await requestCancel(shop, "a")).code).toBe("order.payment-pending");
  await comeBack();
  expect([await finish(hasty, "a"), await summary(shop)]).toEqual(["timedOut", ["TimedOut", 0]]);
});

test("only the lock's owner frees it", async () => {
  const shop = await openShop();
  const owner = orderAt(shop, "a", [line("Dune", 1)]);
  await owner.play("lock");
  const context = { input: { orderId: "a" }, key: "another run" };
  await shop.databases.transaction(orderingDatabase, (tx) => orderingHandlers.lock.undo({ ...context, tx }));
  expect((await requestCancel(shop, "a")).code).toBe("order.payment-pending");
  await owner.send("undo", "lock");
  expect(await requestCancel(shop, "a")).toEqual({ outcome: "cancelled" });
});

test("a wish is refunded after the pivot, and needs no refund if the payment fails", async () => {
  const { shop, client, holdAtPayment, finish } = await running();
  await holdAtPayment(checkout, "a", line("Dune", 2));
  await holdAtPayment(checkout, "b", line("Middlemarch", 3));
  await holdAtPayment(checkout, "c", line("Dune", 1));
  for (const id of ["a", "b"]) expect(await wishToCancel(shop, id)).toEqual({ outcome: "noted" });
  expect([await finish(checkout, "b"), await finish(checkout, "c"), await finish(refund, "a")]).toEqual([
    "declined",
    "completed",
    "completed",
  ]);
  expect(await summary(shop)).toEqual(["Refunded", "PaymentFailed", "Paid", 30_00]);
  expect(violations(await shop.state(), { allowReversals: true })).toEqual([]);
  await expect(client.get(refund, "b")).rejects.toMatchObject({ code: "notFound" });
});

test("a wish that nothing would refund is refused", async () => {
  const shop = await openShop();
  await (await choreographed(shop)).placeOrder("a", { books: [line("Dune", 1)] });
  expect(await wishToCancel(shop, "a")).toEqual({ outcome: "refused", code: "order.payment-pending" });
});

const locking = sagas.filter(({ paths }) => paths.has("lock"));

test.each(locking.map(({ name }) => name))("a wish that meets the lock of %s is refunded", async (name) => {
  const { shop, client, saw, finish } = await running();
  const sql = (text) => shop.databases.transaction(orderingDatabase, (tx) => query(tx, text));
  const { stock } = await shop.state();
  await sql(
    "CREATE TRIGGER hold BEFORE UPDATE ON orders WHEN new.status = 'Paid' BEGIN SELECT RAISE(ABORT, 'held'); END",
  );
  await client.start(name, { id: "a", input: { books: [line("Dune", 2)] } });
  await saw(name, "a", "attemptFailed", "paid");
  expect(await wishToCancel(shop, "a")).toEqual({ outcome: "noted" });
  await sql("DROP TRIGGER hold");
  expect(await finish(refund, "a")).toBe("completed");
  expect([await summary(shop), (await shop.state()).stock]).toEqual([["Refunded", 0], stock]);
  expect(violations(await shop.state(), { allowReversals: true })).toEqual([]);
});

test("lost update: a release that writes the old count erases another order, and one that adds back does not", async () => {
  async function copiesLeft(handlers) {
    const shop = await openShop();
    const participant = implement(inventory, await shop.databases.store(inventoryDatabase), handlers);
    const participants = [participant];
    const [first, second] = [2, 1].map((count) => orderAt({ participants }, `o${count}`, [line("Dune", count)]));
    await first.send("run", "stock");
    await second.send("run", "stock");
    await first.send("undo", "stock");
    return (await shop.state()).stock[0].available;
  }
  const before = new Map();
  const restoring = {
    async run(context) {
      before.set(
        context.key,
        (await query(context.tx, "SELECT available FROM stock WHERE title = 'Dune'"))[0].available,
      );
      return inventoryHandlers.reserve.run(context);
    },
    undo: ({ key, tx }) => query(tx, "UPDATE stock SET available = ? WHERE title = 'Dune'", before.get(key)),
  };
  expect([await copiesLeft({ reserve: restoring }), await copiesLeft(inventoryHandlers)]).toEqual([3, 2]);
});

test.each([
  ["dirty read: a doomed order holds the last Middlemarch, and another is turned away", checkout, "outOfStock", 1],
  ["the pessimistic view sells it to the other", pessimistic, "completed", 0],
])("%s", async (_, which, outcome, left) => {
  const { shop, client, holdAtPayment, finish } = await running();
  await shop.restock({ Middlemarch: 1 });
  await holdAtPayment(which, "doomed", line("Middlemarch", 1), line("Dune", 2));
  await client.run(which, { id: "other", input: { books: [line("Middlemarch", 1)] }, until: "lock" });
  expect([await finish(which, "doomed"), await finish(which, "other")]).toEqual(["declined", outcome]);
  expect((await shop.state()).stock[1]).toMatchObject({ title: "Middlemarch", available: left });
});

test("the pessimistic view's price: of two orders paid for one copy, the second waits for a restock", async () => {
  const { shop, client, holdAtPayment, finish } = await running();
  await shop.restock({ Middlemarch: 1 });
  for (const id of ["a", "b"]) await holdAtPayment(pessimistic, id, line("Middlemarch", 1));
  await shop.provider.setOutage(false);
  const isWaiting = ({ history }) => history.some(({ type, step }) => type === "attemptFailed" && step === "stock");
  await until("one to wait", async () =>
    (await Promise.all(["a", "b"].map((id) => client.get(pessimistic, id, { history: true })))).some(isWaiting),
  );
  await shop.restock({ Middlemarch: 1 });
  expect([await finish(pessimistic, "a"), await finish(pessimistic, "b")]).toEqual(["completed", "completed"]);
  expect(violations(await shop.state())).toEqual([]);
});

test.each([
  ["non-repeatable read: a price changes under a saga, which charges the old one", unguarded, "completed", 60_00],
  ["reading the price again stops that order", checkout, "priceChanged", 0],
])("%s", async (_, which, outcome, cents) => {
  const { shop, client, comeBack, finish } = await running({ without: "inventory" });
  await client.run(which, { id: "a", input: { books: [line("Dune", 2)] }, until: "order" });
  await shop.setPrice("Dune", 20_00);
  await comeBack();
  expect([await finish(which, "a"), capturedCents((await shop.state()).ledger)]).toEqual([outcome, cents]);
});

test("edits applied as they come depend on their order, and through the version file they do not", async () => {
  const store = await (await openShop()).databases.store(labelsDatabase);
  const subscription = labelPrinter(store)[serving].registry.subscriptions.get("DeliveryEdited");
  const edits = {
    1: { op: "move", text: "Old Road" },
    2: { op: "move", text: "New Street" },
    3: { op: "note", text: "ring" },
  };
  const asTheyCome = new Set();
  for (const orderId of ["123", "132", "213", "231", "312", "321"]) {
    asTheyCome.add([...orderId].reduce((label, version) => applyEdit(label, edits[version]), ""));
    for (const version of orderId) {
      const data = { orderId, version: Number(version), ...edits[version] };
      expect(await subscription.deliver(envelope(orderId + version, { data }))).toBeUndefined();
    }
    expect(await store.transaction((tx) => readLabel(tx, orderId))).toEqual({ version: 3, text: "New Street (ring)" });
  }
  expect(asTheyCome.size).toBe(4);
});

test("an expensive order takes the stricter saga", async () => {
  const { shop, submitOrder, finish } = await running();
  await shop.restock({ Dune: 9 });
  const chosen = [
    await submitOrder("a", { books: [line("Dune", 2)] }),
    await submitOrder("b", { books: [line("Dune", 3)] }),
  ];
  expect(chosen).toEqual([checkout.name, screened.name]);
  expect([await finish(checkout, "a"), await finish(screened, "b")]).toEqual(["completed", "suspected"]);
  expect(await summary(shop)).toEqual(["Paid", "Fraud", 60_00]);
});

test("a cancelled checkout is mailed once, but not one that only repeated an order's number", async () => {
  const { shop, client } = await running();
  const input = (quantity) => ({ books: [line("Dune", quantity)], email: "reader@example.com" });
  await client.run(screened, { id: "a", input: input(1) });
  expect((await client.run(checkout, { id: "a", input: input(1) })).failure.code).toBe("duplicateOrder");
  await client.run(checkout, { id: "b", input: input(4) });
  await until("the mail", async () => (await shop.mailer.ledger()).some(({ orderId }) => orderId === "b"));
  expect(await shop.mailer.ledger()).toMatchObject([
    { orderId: "a", kind: "confirmation" },
    { orderId: "b", kind: "cancellation", target: "reader@example.com" },
  ]);
});
