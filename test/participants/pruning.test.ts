import { inspect } from "node:util";
import { beforeAll, expect, test } from "vitest";
import { z } from "zod";
import { contract, implement, memory, startParticipants } from "../../src/index.js";
import { prune } from "../../src/participants/barrier/pruning.js";
import { decode } from "../../src/transport/codec.js";
import { answer } from "../../src/transport/wire.js";
import { type Broker, cleanUp, startBroker, until } from "../support/index.js";
import { describeSqlStores, describeStores, sql } from "./backends.js";
import { busOn, done, fenced, message, position, shopOn } from "./fixtures.js";

const emptied = { outcome: "retry", code: "noRow", final: true };
const dayMs = 86_400_000;
const onDay = (day) => ({ keepMs: 30 * dayMs, now: () => Date.UTC(2030, 0, 1) + day * dayMs });

let broker: Broker;
beforeAll(async () => {
  broker = await startBroker();
});

/** An engine that knows the saga `order`, and says which of some ids have ended. By default, rows without a position are its own. */
async function engine(ended, more = () => ({ upgraded: true })) {
  const bus = await busOn(broker);
  bus.subscribe("skald.ended.order", async (request) => {
    answer(bus, request, { ended: await ended(decode(request.data).ids), ...more(decode(request.data)) });
  });
  await bus.flush();
  return bus;
}

describeSqlStores((open) => {
  test("the watermarks of several logs are kept at once, and none goes back", async () => {
    const { ledger } = (await open()).store;
    const at = (partition, seq) => ({ namespaceId: "n", partition, epoch: 1, seq });
    await ledger.keepWatermarks("skald", [at(0, 5), at(1, 2 ** 40), at(0, 7)]);
    await ledger.keepWatermarks("skald", [at(0, 8), at(1, 3), at(2, 1)]);
    const kept = (await ledger.watermarks("skald")).toSorted((a, b) => a.partition - b.partition);
    expect(kept).toEqual([at(0, 8), at(1, 2 ** 40), at(2, 1)]);
  });

  test("a row has a payload only while something can need it, and an emptied row gives no wrong answer", async () => {
    const { store } = await open();
    const payload = { input: z.string(), output: z.string(), rejects: { no: z.object({}) } };
    const calls = [];
    const run = ({ input, key, reject }) => {
      calls.push(`run ${key}`);
      return key === "no" ? reject("no", {}) : `out-${input.slice(3)}`;
    };
    const till = implement(
      contract("till", { hold: { ...payload, undoable: true }, note: payload, wire: payload }),
      store,
      {
        hold: { run, undo: ({ input, output }) => void calls.push(`undo ${input} ${output}`) },
        note: { run },
        wire: {
          outside: true,
          keyLifetime: "1d",
          run: ({ pending }) => pending(),
          record: ({ input }) => void calls.push(`record ${input}`),
        },
      },
    );
    const send = (command, op, key) => till.handle(command, message(op, key, { input: `in-${key}` }));
    const stored = async () =>
      inspect(await store.transaction((tx) => sql(tx, "SELECT * FROM skald_barrier ORDER BY key")), {
        depth: null,
      }).match(/\b(in|out)-\w+/g);
    for (const key of ["held", "no", "undone"]) await send("hold", "run", key);
    await send("hold", "undo", "undone");
    await send("note", "run", "noted");
    await send("wire", "run", "wired");
    expect(await stored()).toEqual(["in-held", "out-held", "out-noted", "in-wired"]);
    expect(await send("note", "run", "noted")).toEqual({ outcome: "done", output: "out-noted" });

    const bus = await engine((ids) => ids);
    const keepMs = dayMs;
    await prune(bus, till, { keepMs });
    expect(await stored()).toEqual(["in-wired"]);
    await till.complete("wire", "wired", { outcome: "done", output: "out-wired" });
    await prune(bus, till, { keepMs });
    expect(await stored()).toBeNull();

    for (const op of ["run", "settle", "undo"]) expect(await send("hold", op, "held")).toMatchObject(emptied);
    expect(await send("hold", "run", "no")).toMatchObject(emptied);
    expect(await send("wire", "run", "wired")).toMatchObject(emptied);
    expect([await send("hold", "run", "undone"), await send("hold", "undo", "undone")]).toEqual([
      fenced,
      { outcome: "done" },
    ]);
    const again = await till.complete("wire", "wired", { outcome: "done", output: "out-wired" });
    expect(again).toMatchObject({ verdict: { outcome: "done" }, stored: false });
    expect(await store.events.backlog()).toEqual([]);
    expect(calls).toEqual([
      "run held",
      "run no",
      "run undone",
      "undo in-undone out-undone",
      "run noted",
      "record in-wired",
    ]);
  });
});

describeStores((open) => {
  test("a row goes 30 days after its saga is confirmed as ended, and age alone deletes nothing", async () => {
    const shop = shopOn(await open());
    const bus = await engine((ids) => ids.filter((id) => id !== "id-stuck"));
    await shop.send("run", "a-unanswered", { saga: "other" });
    await shop.send("run", "elsewhere", {}, { namespace: "staging" });
    for (const key of ["ended", "stuck"]) await shop.send("run", key);
    for (const day of [100, 129]) await prune(bus, shop, onDay(day));
    expect(await shop.send("settle", "ended")).toMatchObject(emptied);
    await prune(bus, shop, onDay(130));
    expect(await shop.send("settle", "ended")).toEqual(fenced);
    await prune(bus, shop, onDay(1000));
    for (const key of ["stuck", "a-unanswered", "elsewhere"]) expect(await shop.send("settle", key)).toEqual(done);
  });

  test("the rows of a command that has left the contract are emptied and deleted too", async () => {
    const database = await open();
    const shop = shopOn(database);
    await shop.send("run");
    const later = (name) =>
      implement(contract(name, { give: { input: z.any(), output: z.any() } }), database.store, { give: { run() {} } });
    const bus = await engine((ids) => ids);
    await prune(bus, later("sho"), onDay(0));
    expect(await shop.send("settle")).toEqual(done);
    await prune(bus, later("shop"), onDay(0));
    expect(await shop.send("settle")).toMatchObject(emptied);
    await prune(bus, later("shop"), onDay(31));
    expect(await shop.send("settle")).toEqual(fenced);
  });

  test("with keepPayloads, a marked row answers as before", async () => {
    const shop = shopOn(await open());
    await shop.send("run", "k", { position: position(1, 5) });
    const bus = await engine(
      (ids) => ids,
      () => ({ positions: [position(1, 9)] }),
    );
    await prune(bus, shop, { ...onDay(0), keepPayloads: true });
    expect(await shop.send("settle")).toEqual(done);
    await prune(bus, shop, { ...onDay(31), keepPayloads: true });
    expect(await shop.send("settle")).toEqual(fenced);
  });

  test("an answer does not mark a row that was written after the question", async () => {
    const shop = shopOn(await open());
    const bus = await engine(async (ids) => {
      await shop.send("run", "second-run", { id: "same" });
      return ids;
    });
    await shop.send("run", "first-run", { id: "same" });
    await prune(bus, shop, onDay(0));
    expect(await shop.send("settle", "second-run")).toEqual(done);
    await prune(bus, shop, onDay(31));
    expect(await shop.send("settle", "first-run")).toEqual(fenced);
    expect(await shop.send("settle", "second-run")).toMatchObject(emptied);
  });

  test("rows go only on the word of the namespace that made them", async () => {
    const shop = shopOn(await open());
    await shop.send("run", "own", { position: position(1, 5) });
    await shop.send("run", "foreign", { position: position(1, 5, 0, "wiped") });
    await shop.send("run", "format-1");
    let says = {};
    let witnessed = [];
    const bus = await engine(
      (ids) => ids,
      (question) => {
        witnessed = question.witnessed;
        return says;
      },
    );
    const keptAfter = async (answer) => {
      says = answer;
      for (const day of [0, 31]) await prune(bus, shop, onDay(day));
      return (await shop.store.ledger.page({ command: "shop.take", namespace: "skald" }, "", 9)).map(({ key }) => key);
    };
    expect(await keptAfter({})).toEqual(["foreign", "format-1", "own"]);
    expect(await keptAfter({ positions: [position(1, 9)] })).toEqual(["foreign", "format-1"]);
    expect(await keptAfter({ positions: [position(1, 9)], upgraded: true })).toEqual(["foreign"]);
    expect(await keptAfter({})).toEqual(["foreign"]);
    expect(new Set(witnessed)).toEqual(new Set([position(1, 9), position(1, 5, 0, "wiped")]));
  });

  test("a marked row stays if its saga is live again, or nobody answers, when its time has come", async () => {
    const shop = shopOn(await open());
    await shop.send("run");
    let ended = ["id-k"];
    const bus = await engine(() => ended);
    await prune(bus, shop, onDay(0));
    for (ended of [undefined, []]) await prune(bus, shop, onDay(31));
    ended = ["id-k"];
    await prune(bus, shop, onDay(32));
    expect(await shop.send("settle")).toMatchObject(emptied);
    await prune(bus, shop, onDay(62));
    expect(await shop.send("settle")).toEqual(fenced);
  });

  test("a command older than what was pruned never runs, at any replica", async () => {
    const database = await open();
    const [shop, replica] = [shopOn(database), shopOn(database, {}, database.replica())];
    await shop.send("run", "ended", { position: position(2, 5) });
    await shop.send("run", "live", { position: position(2, 5) });
    const bus = await engine(
      () => ["id-ended"],
      () => ({ positions: [position(2, 9)] }),
    );
    for (const day of [0, 31]) await prune(bus, shop, onDay(day));
    // Also a later attempt than the one that made the row.
    for (const sent of [position(2, 5), position(2, 8), position(1, 50)]) {
      const refusal = { outcome: "retry", code: "stale", message: expect.stringContaining("pruned") };
      expect(await replica.send("run", "ended", { position: sent })).toMatchObject(refusal);
    }
    expect(await replica.send("run", "live", { position: position(2, 5) })).toEqual(done);
    expect(await replica.send("run", "new", { position: position(2, 9) })).toEqual(done);
    expect(await replica.send("run", "beside", { position: position(1, 1, 1) })).toEqual(done);
    expect(await database.effects()).toEqual(["take ended", "take live", "take new", "take beside"]);
  });

  test("it asks in pages of 500, and gets past a full page of live sagas", async () => {
    const shop = shopOn(await open());
    const keys = Array.from({ length: 1020 }, (_, index) => String(index).padStart(4, "0"));
    for (const key of keys) await shop.send("undo", key);
    const asked = [];
    const bus = await engine((ids) => asked.push(ids.length) && ids.filter((id) => id >= "id-0510"));
    for (const day of [0, 31]) await prune(bus, shop, onDay(day));
    expect(asked).toEqual([500, 500, 20, 500, 10, 500, 10]);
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
