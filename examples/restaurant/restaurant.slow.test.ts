import { describe, expect, test } from "vitest";
import { devExample, stageExample } from "../../test/support/example.js";
import { skald } from "../../test/support/index.js";
import open from "./app.js";
import { cancelOrder, createOrder, reviseOrder } from "./sagas.js";

const accepted = { name: "accepted", signalId: "tablet-1", data: { readyInMinutes: 20 } };

async function stage(orderId = "1001") {
  const world = await stageExample("restaurant", open);
  const { client, rows } = world;
  const begin = () => client.start(createOrder, { id: orderId, ref: orderId, input: {} });
  return {
    ...world,
    begin,
    async create() {
      const handle = await begin();
      await client.signal(createOrder, orderId, accepted);
      return handle.outcome();
    },
    revise: (id, pizzas) => client.run(reviseOrder, { id, ref: orderId, input: { orderId, pizzas } }),
    cancel: (id) => client.run(cancelOrder, { id, ref: orderId, input: { orderId } }),
    books: () => ({
      order: rows("orders", `SELECT state, pizzas FROM orders WHERE id = '${orderId}'`).flat(),
      ticket: rows("kitchen", "SELECT pizzas FROM tickets").flat(),
      hold: rows("accounts", "SELECT cents FROM holds").flat(),
    }),
  };
}

describe("restaurant", () => {
  test("an order is created, revised and cancelled under one ref, with a kill in each saga", async () => {
    const { url, create, revise, cancel, crashAt, books } = await stage();
    crashAt("run meal");
    expect((await create()).output).toEqual({ readyInMinutes: 20 });
    expect(books()).toEqual({ order: ["approved", 2], ticket: [2], hold: [2000] });
    crashAt("run ticket");
    expect((await revise("r-1", 3)).status).toBe("completed");
    expect(books()).toEqual({ order: ["approved", 3], ticket: [3], hold: [3000] });
    crashAt("run payment");
    expect((await cancel("c-1")).status).toBe("completed");
    expect(books()).toEqual({ order: ["cancelled", 3], ticket: [], hold: [] });

    const { stdout } = await skald(["list", "--ref", "1001", "--all", "--json", "-s", url]).finished();
    const found = JSON.parse(stdout).map(({ saga }) => saga);
    expect(found.sort()).toEqual(["cancelOrder", "createOrder", "reviseOrder"]);
  });

  test("a declined order is rejected last, across a kill in that undo-only step", async () => {
    const { create, crashAt, books, sent } = await stage("1002");
    crashAt("run order");
    expect((await create()).failure).toMatchObject({ step: "payment", code: "overLimit" });
    expect(sent.slice(-2)).toEqual(["undo ticket", "run order"]);
    expect(books()).toEqual({ order: ["rejected: overLimit", 9], ticket: [], hold: [] });
  });

  test("a cancel before any step has run still rejects the order", async () => {
    const { client, begin, stop, start, crash, books } = await stage();
    await stop("orders");
    const handle = await begin();
    await client.cancel(createOrder, "1001");
    await crash({ meanwhile: () => start("orders") });
    expect((await handle.outcome()).status).toBe("compensated");
    expect(books()).toEqual({ order: ["rejected: cancelled", 2], ticket: [], hold: [] });
  });

  test("a kitchen that does not accept in time loses the order", async () => {
    const { begin, reach, crash, books } = await stage();
    const handle = await begin();
    await reach(createOrder, "1001", "accepted");
    await crash({ downFor: "11m" });
    expect((await handle.outcome()).failure).toEqual({ step: "accepted", code: "timedOut" });
    expect(books()).toEqual({ order: ["rejected: timedOut", 2], ticket: [], hold: [] });
  });

  test("a revision locks a cancellation out, and leaves the order as it was when it fails", async () => {
    const { create, revise, cancel, reach, stop, start, books } = await stage();
    await create();
    await stop("accounts");
    const revising = revise("r-1", 6);
    await reach(reviseOrder, "r-1", "payment");
    expect((await cancel("c-1")).failure).toMatchObject({ step: "lock", code: "notApproved" });
    await start("accounts");
    expect((await revising).failure.code).toBe("overLimit");
    expect(books()).toEqual({ order: ["approved", 2], ticket: [2], hold: [2000] });
  });

  test("once the kitchen cooks, the order can be neither revised nor cancelled", async () => {
    const { create, revise, cancel, rows, books } = await stage();
    await create();
    rows("kitchen", "UPDATE tickets SET cooking = TRUE RETURNING id");
    expect([(await revise("r-1", 1)).failure.code, (await cancel("c-1")).failure.code]).toEqual(["cooking", "cooking"]);
    expect(books()).toEqual({ order: ["approved", 2], ticket: [2], hold: [2000] });
  });

  test("it runs under skald dev", async () => {
    const { run } = await devExample("restaurant");
    const answer = await run("start", "cancelOrder", "--wait", "--input", '{"orderId":"1001"}');
    expect(answer.failure.code).toBe("notApproved");
  });
});
