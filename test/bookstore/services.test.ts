import { readdirSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import bookstore, { capturedCents, checkout, openBookstore, violations } from "../../src/bookstore/index.js";
import { inventoryDatabase } from "../../src/bookstore/services/inventory.js";
import { query } from "../../src/bookstore/sql.js";
import { naiveCheckout } from "../../src/bookstore/variants/naive.js";
import { crashAt, gate } from "../participants/fixtures.js";
import { cleanUp, describePostgres, type Postgres, startPostgres, tempDir } from "../support/index.js";
import { line, orderAt } from "./orders.js";

async function open(options) {
  const shop = await openBookstore(options);
  cleanUp(() => shop.close());
  return shop;
}

const available = ({ stock }) => stock.map((record) => `${record.title} ${record.available}`).join(", ");
const statuses = ({ orders }) => orders.map(({ id, status, reason }) => [id, status, reason]);

function suite(locate) {
  test("it sells, declines, runs out and refuses, and its books balance", async () => {
    const shop = await open(await locate());
    const play = (id, ...books) => orderAt(shop, id, books).play();
    expect(await play("a", line("Middlemarch", 3))).toBe("declined");
    expect(await play("b", line("Dune", 2), line("Dune", 2))).toBe("outOfStock");
    expect(await play("c", line("Dune", 1), ...Array(99).fill(line("Middlemarch", 1_000_000)))).toBe("outOfStock");
    expect(await play("d", line("Dune'; --", 1))).toBe("unknownBook");
    expect(await play("e", line("Dune", 1), line("Dune", 1))).toBe("done");
    expect(await orderAt(shop, "e", [line("Dune", 1)], "a later run").play()).toBe("duplicateOrder");
    const state = await shop.state();
    expect(statuses(state)).toEqual([
      ["a", "Cancelled", "PaymentFailed"],
      ["b", "Cancelled", "OutOfStock"],
      ["c", "Cancelled", "OutOfStock"],
      ["e", "Paid", null],
    ]);
    expect(state.orders[2].totalCents).toBe(445_500_003_000);
    expect([available(state), capturedCents(state.ledger)]).toEqual(["Dune 1, Middlemarch 5", 6000]);
    expect(state.mails).toMatchObject([{ orderId: "e", target: "reader@example.com" }]);
    expect(violations(state)).toEqual([]);
    await shop.restock();
    const restocked = await shop.state();
    expect([available(restocked), violations(restocked)]).toEqual(["Dune 3, Middlemarch 5", []]);
  });

  test("the plain method reserves nothing for an order that is out of stock", async () => {
    const shop = await open(await locate());
    const books = [line("Dune", 4), line("Middlemarch", 1)];
    await expect(naiveCheckout(shop, "a", books, () => {})).rejects.toThrow("out of stock");
    expect((await shop.state()).reservations).toEqual([]);
  });

  test("replicas that open at once share one bookstore, its outages, and never oversell", async () => {
    const location = await locate();
    const shops = await Promise.all([open(location), open(location)]);
    const books = [line("Dune", 1), line("Middlemarch", 1)];
    const play = (index) => orderAt(shops[index % 2], `o${index}`, index % 3 ? books : books.toReversed()).play();
    await shops[0].carrier.setOutage(true);
    const first = await Promise.all(Array.from({ length: 8 }, (_, index) => play(index)));
    expect(first.toSorted()).toEqual([
      ...Array(3).fill(expect.stringMatching(/^Error: the carrier is down \(at /)),
      ...Array(5).fill("outOfStock"),
    ]);
    await shops[1].carrier.setOutage(false);
    await Promise.all(first.flatMap((outcome, index) => (outcome === "outOfStock" ? [] : [play(index), play(index)])));
    const state = await shops[1].state();
    expect([available(state), state.shipments.length, violations(state)]).toEqual(["Dune 0, Middlemarch 2", 3, []]);
  });

  test("the provider repeats a key's answer, and records every other request", async () => {
    const { provider } = await open({ ...(await locate()), only: [] });
    const [charge, repeat] = await Promise.all([provider.charge("a", "o", 10_000), provider.charge("a", "o", 10_000)]);
    expect([repeat, await provider.stop("a")]).toEqual([charge, charge]);
    expect(await provider.charge("b", "o", 10_001)).toEqual({ status: "declined" });
    await provider.stop("c");
    expect(await provider.charge("c", "o", 1)).toEqual({ status: "stopped" });
    for (const key of ["d", "d", "e"]) await provider.refund(key, charge.id);
    const hold = await provider.authorize("f", "o", 500);
    await expect(provider.refund("g", hold.id)).rejects.toThrow("no charge or capture");
    const race = await Promise.all([provider.capture("h", hold.id), provider.void("i", hold.id)]);
    expect(race.map(({ status }) => status).sort()).toEqual(["approved", "declined"]);
    const winner = race[0].status === "approved" ? "capture" : "void";
    expect((await provider.ledger()).map(({ kind }) => kind)).toEqual([
      "charge",
      "refund",
      "refund",
      "authorize",
      winner,
    ]);
  });

  test("requests that race under one key leave one entry, and an outage stores and repeats nothing", async () => {
    const location = { ...(await locate()), only: [] };
    const [{ provider }, { provider: replica }] = [await open(location), await open(location)];
    const keys = Array.from({ length: 10 }, (_, index) => `k${index}`);
    const race = (key) => Promise.all([provider.charge(key, key, 1), replica.stop(key), replica.charge(key, key, 1)]);
    const answers = await Promise.all(keys.map(race));
    for (const [first, ...others] of answers) expect(others).toEqual([first, first]);
    const ids = async () => (await provider.ledger()).map(({ id }) => id).sort();
    const charge = await provider.charge("known", "o", 1);
    const approved = [charge, ...answers.map(([first]) => first)].flatMap(({ id }) => id ?? []).sort();
    expect(await provider.refund("known", "pay-0")).toEqual(charge);

    await provider.setOutage(true);
    for (const key of ["known", "new"]) await expect(replica.charge(key, "o", 1)).rejects.toThrow("provider is down");
    await provider.setOutage(false);
    expect([await ids(), await provider.stop("new")]).toEqual([approved, { status: "stopped" }]);
  });

  test("a database of an unknown format is refused", async () => {
    const location = { ...(await locate()), only: ["inventory"] };
    const { databases } = await open(location);
    await databases.transaction(inventoryDatabase, (tx) => query(tx, "UPDATE bookstore_format SET version = 99"));
    await expect(openBookstore(location)).rejects.toThrow("the inventory database has format 99");
  });
}

describe("on SQLite", () => suite(() => ({ dataDir: tempDir(), postgresUrl: "" })));

describePostgres("on PostgreSQL", () => {
  let server: Postgres;
  beforeAll(async () => {
    server = await startPostgres();
  });
  describe.each([false, true])("shareTransactions: %s", (shareTransactions) =>
    suite(async () => ({ postgresUrl: await server.createDatabase(), shareTransactions })),
  );
});

test.each([
  ["empty", []],
  ["of nothing", [line("Dune", 0)]],
  ["of half a book", [line("Dune", 0.5)]],
  ["too large to total", [line("Dune", Number.MAX_SAFE_INTEGER)]],
  ["with a control character", [line("Dune\0", 1)]],
])("an order that is %s does not start", (_, books) => {
  expect(checkout.input["~standard"].validate({ books }).issues[0].path[0]).toBe("books");
});

test("the lock keeps a customer's cancel out, and sees an earlier cancel or a new price", async () => {
  const shop = await open({ inMemory: true });
  const [locked, cancelled, repriced] = ["a", "b", "c"].map((id) => orderAt(shop, id, [line("Dune", 1)]));
  await Promise.all([locked.play("lock"), cancelled.play("stock"), repriced.play("stock")]);
  expect([await shop.cancelOrder("a"), await shop.cancelOrder("b")]).toEqual(["PaymentPending", "Cancelled"]);
  expect(await cancelled.play()).toBe("orderCancelled");
  await shop.setPrice("Dune", 3100);
  expect([await repriced.play(), await locked.play()]).toEqual(["priceChanged", "done"]);
  const state = await shop.state();
  expect([state.orders.map(({ reason }) => reason), violations(state)]).toEqual([
    [null, "Requested", "PriceChanged"],
    [],
  ]);
});

test("a payment cut short is settled by what the provider saw", async () => {
  const shop = await open({ inMemory: true });
  const outcomes = [];
  for (const point of ["beforeCall", "afterCall"]) {
    const order = orderAt(shop, point, [line("Dune", 1)]);
    await order.play("lock");
    await order.send("run", "payment", crashAt(point));
    outcomes.push((await order.send("settle", "payment")).outcome);
  }
  const { ledger, payments } = await shop.state();
  expect(outcomes).toEqual(["fenced", "done"]);
  expect([ledger, payments]).toMatchObject(Array(2).fill([{ orderId: "afterCall", cents: 3000 }]));
});

test("a saga with no pivot can take back the payment and the shipment", async () => {
  const shop = await open({ inMemory: true });
  const order = orderAt(shop, "a", [line("Dune", 1)]);
  await order.play("lock");
  for (const step of ["payment", "shipment"]) await order.send("run", step);
  for (const step of ["shipment", "payment", "lock", "stock", "order"]) await order.send("undo", step);
  const state = await shop.state();
  expect(violations(state, { allowReversals: true })).toEqual([]);
  expect(violations(state)).toEqual(['order "a" (Cancelled) was undone past its payment']);
});

test("each in-memory bookstore is new, and work left over from one cannot reach the next", async () => {
  const first = await openBookstore({ inMemory: true });
  const fresh = await first.state();
  await orderAt(first, "a", [line("Dune", 2)]).play();
  const sold = await first.state();
  await first.databases.transaction(inventoryDatabase, (tx) => query(tx, "CREATE TABLE extra (a TEXT)"));
  const held = gate();
  const late = orderAt(first, "b", [line("Dune", 1)]).send("run", "stock", { checkpoint: held.pass });
  await held.reached;
  await first.close();

  const [second, third] = [await open({ inMemory: true }), await open({ inMemory: true })];
  held.open();
  expect(await late).toEqual({ outcome: "retry", code: "threw", message: expect.stringMatching(/closed|ended/) });
  expect(await second.state()).toEqual(fresh);
  await second.databases.transaction(inventoryDatabase, (tx) => query(tx, "CREATE TABLE extra (a TEXT)"));
  await orderAt(second, "a", [line("Dune", 2)]).play();
  expect([await second.state(), await third.state()]).toEqual([sold, fresh]);
});

test("an engine opens no database, and a service only its own", async () => {
  const dataDir = tempDir();
  expect(await bookstore({ dataDir: join(dataDir, "engine"), role: "engine" })).toEqual({ sagas: [checkout] });
  const app = await bookstore({ dataDir, role: "participants", only: ["inventory"] });
  cleanUp(() => app.close());
  expect(app.participants.map(({ name }) => name)).toEqual(["inventory"]);
  expect(readdirSync(dataDir).filter((name) => !name.startsWith("inventory.db"))).toEqual([]);
  await expect(bookstore({ dataDir, role: "all", only: ["stock"] })).rejects.toThrow('no service "stock"');
});
