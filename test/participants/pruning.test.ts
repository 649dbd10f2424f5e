import { beforeAll, expect, test } from "vitest";
import { memory, startParticipants } from "../../src/index.js";
import { prune } from "../../src/participants/barrier/pruning.js";
import { decode } from "../../src/transport/codec.js";
import { answer } from "../../src/transport/wire.js";
import { type Broker, cleanUp, startBroker, until } from "../support/index.js";
import { describeStores } from "./backends.js";
import { busOn, done, fenced, shopOn } from "./fixtures.js";

const dayMs = 86_400_000;
const onDay = (day) => ({ keepMs: 30 * dayMs, now: () => Date.UTC(2030, 0, 1) + day * dayMs });

let broker: Broker;
beforeAll(async () => {
  broker = await startBroker();
});

/** An engine that knows the saga `order`, and says which of some ids have ended. */
async function engine(ended) {
  const bus = await busOn(broker);
  bus.subscribe("skald.ended.order", async (request) => {
    answer(bus, request, { ended: await ended(decode(request.data).ids) });
  });
  await bus.flush();
  return bus;
}

describeStores((open) => {
  test("a row goes 30 days after its saga is confirmed as ended, and age alone deletes nothing", async () => {
    const shop = shopOn(await open());
    const bus = await engine((ids) => ids.filter((id) => id !== "id-stuck"));
    await shop.send("run", "a-unanswered", { saga: "other" });
    await shop.send("run", "elsewhere", {}, { namespace: "staging" });
    for (const key of ["ended", "stuck"]) await shop.send("run", key);
    for (const day of [100, 129]) await prune(bus, shop, onDay(day));
    expect(await shop.send("settle", "ended")).toEqual(done);
    await prune(bus, shop, onDay(130));
    expect(await shop.send("settle", "ended")).toEqual(fenced);
    await prune(bus, shop, onDay(1000));
    for (const key of ["stuck", "a-unanswered", "elsewhere"]) expect(await shop.send("settle", key)).toEqual(done);
  });

  test("an answer does not mark a row that was written after the question", async () => {
    const shop = shopOn(await open());
    let rerun = false;
    const bus = await engine(async (ids) => {
      if (rerun) return [];
      rerun = true;
      await shop.send("run", "second-run", { id: "same" });
      return ids;
    });
    await shop.send("run", "first-run", { id: "same" });
    for (const day of [0, 31]) await prune(bus, shop, onDay(day));
    expect([await shop.send("settle", "first-run"), await shop.send("settle", "second-run")]).toEqual([fenced, done]);
  });

  test("it asks in pages of 500, and gets past a full page of live sagas", async () => {
    const shop = shopOn(await open());
    const keys = Array.from({ length: 1020 }, (_, index) => String(index).padStart(4, "0"));
    for (const key of keys) await shop.send("undo", key);
    const asked = [];
    const bus = await engine((ids) => asked.push(ids.length) && ids.filter((id) => id >= "id-0510"));
    for (const day of [0, 31]) await prune(bus, shop, onDay(day));
    expect(asked).toEqual([500, 500, 20, 500, 10]);
    const replies = await Promise.all(["0509", "0510", "1019"].map((key) => shop.send("run", key)));
    expect(replies).toEqual([fenced, done, done]);
  });
});

test("a running participant prunes by itself", async () => {
  const shop = shopOn({ store: memory(), write() {} });
  await shop.send("run");
  const running = await startParticipants(await engine((ids) => ids), [shop], { pruneEvery: 20, keepRowsFor: 0 });
  cleanUp(() => running.stop());
  await until("the row to go", async () => (await shop.send("settle")).outcome === "fenced");
});
