import { copyFileSync } from "node:fs";
import { join } from "node:path";
import Libsql from "libsql";
import { beforeAll, expect, test, vi } from "vitest";
import { z } from "zod";
import { EventService } from "../../src/choreography/service.js";
import { contract, implement, memory, SkaldError, sqlite, startParticipants } from "../../src/index.js";
import { testify } from "../../src/participants/barrier/testimony.js";
import { decode } from "../../src/transport/codec.js";
import { answer, ask, refuse } from "../../src/transport/wire.js";
import { type Broker, cleanUp, startBroker, tempDir, until } from "../support/index.js";
import { describeStores, openSqlite } from "./backends.js";
import { busOn, capturedLogger, done, gate, message, position, shopOn } from "./fixtures.js";

let broker: Broker;
let namespaces = 0;
beforeAll(async () => {
  broker = await startBroker();
});

async function stage() {
  const namespace = `n${namespaces++}`;
  const connect = async (options = {}) => {
    const bus = await busOn(broker, { namespace, ...options });
    bus.timings = { ...bus.timings, greetReplicasEveryMs: 50 };
    return bus;
  };
  const bus = await connect();
  const serve = async (participant, on = undefined, options = {}) => {
    const running = await startParticipants(on ?? (await connect()), [participant], options);
    cleanUp(() => running.stop());
    return running;
  };
  const send = (key, sent) => ask(bus, `${namespace}.cmd.shop.take`, message("run", key, { position: sent }), 20_000);
  const engine = { asked: [], head: undefined };
  bus.subscribe(`${namespace}.ended.order`, (request) => {
    engine.asked.push(decode(request.data).witnessed);
    if (engine.head) answer(bus, request, { ended: [], positions: [engine.head] });
    else refuse(bus, request, new SkaldError("unavailable", "partition 0 is held"));
  });
  await bus.flush();
  return { namespace, bus, connect, serve, send, engine };
}

const inMemory = () => shopOn({ store: memory(), write() {} });

describeStores((open) => {
  test("a new owner is asked once to prove its log, and is obeyed only if it can", async () => {
    const { serve, send, engine } = await stage();
    const database = await open();
    await serve(shopOn(database));
    expect([await send("a", position(1, 8)), await send("b", position(1, 5))]).toEqual([done, done]);
    expect(await send("beside", position(4, 1, 1))).toEqual(done);
    expect(engine.asked).toEqual([]);

    const held = { outcome: "retry", code: "unconfirmed", message: expect.stringContaining("is held") };
    expect(await send("c", position(2, 3))).toEqual(held);
    engine.head = position(2, 9);
    expect(await Promise.all(["c", "d", "e"].map((key) => send(key, position(2, 3))))).toEqual([done, done, done]);
    expect(await send("f", position(2, 10))).toEqual(done);
    expect(engine.asked).toEqual([[position(1, 8)], [position(1, 8)]]);

    for (const stale of [position(1, 8), position(2, 9, 0, "other")]) {
      expect(await send("late", stale)).toMatchObject({ outcome: "retry", code: "stale" });
    }
    expect(await send("unplaced", undefined)).toEqual(done);
    const effects = ["a", "b", "beside", "c", "d", "e", "f", "unplaced"].map((key) => `take ${key}`);
    expect((await database.effects()).sort()).toEqual(effects);
  });

  test("the survey gives the newest position of each log, an undo's too, and of its own namespace only", async () => {
    const { namespace, bus, serve, send, engine } = await stage();
    const database = await open();
    const shop = shopOn(database);
    const outside = shopOn(database, { outside: true, keyLifetime: "1h", run: () => done.output, undo() {} });
    const handle = (participant, op, key, sent) => participant.send(op, key, { position: sent }, { namespace });
    await handle(shop, "run", "a", position(3, 50, 0, "wiped"));
    await handle(shop, "run", "b", position(1, 9, 1));
    await handle(shop, "undo", "b", position(2, 4, 1));
    await handle(outside, "run", "c", position(1, 7, 2));
    await handle(outside, "undo", "c", position(1, 8, 2));
    await handle(shop, "run", "d", position(5, 5, 3));
    await handle(shop, "undo", "d", position(5, 4, 3));
    await shop.send("run", "e", { position: position(9, 9, 1) }, { namespace: "staging" });
    await serve(shop);
    const { positions } = await ask(bus, bus.subjects.survey("positions"), {}, 20_000);
    const foreign = position(3, 50, 0, "wiped");
    expect(new Set(positions)).toEqual(new Set([foreign, position(2, 4, 1), position(1, 8, 2), position(5, 5, 3)]));
    expect(await send("f", position(1, 1, 7))).toMatchObject({ code: "unconfirmed" });
    expect(engine.asked).toEqual([[foreign]]);
  });

  test("replicas that share a database serve together, and one with another is refused", async () => {
    const { serve, send } = await stage();
    const [database, other] = [await open(), await open()];
    const first = await Promise.all([serve(shopOn(database)), serve(shopOn(database, {}, database.replica()))]);
    const refusal = { code: "conflict", message: expect.stringContaining("which has another database") };
    await expect(serve(shopOn(other))).rejects.toMatchObject(refusal);
    for (let count = 0; count < 10; count++) expect(await send(`k${count}`, undefined)).toEqual(done);
    expect(await other.effects()).toEqual([]);
    await Promise.all(first.map((running) => running.stop()));
    await serve(shopOn(other));
  });
});

test("a new owner's attempt is checked before it joins one that is at work", async () => {
  const { serve, send, engine } = await stage();
  const held = gate();
  await serve(shopOn({ store: memory(), write: (_, what) => what === "take slow" && held.pass() }));
  await send("first", position(1, 8));
  const slow = send("slow", position(1, 9));
  await held.reached;
  expect(await send("slow", position(2, 3))).toMatchObject({ outcome: "retry", code: "unconfirmed" });
  engine.head = position(2, 9);
  const joined = send("slow", position(2, 3));
  await until("the second question", () => engine.asked.length === 2);
  held.open();
  expect([await slow, await joined]).toEqual([done, done]);
});

test("without keys, no row is written while the engine fails to say whether the namespace has some", async () => {
  const { namespace, bus, serve, send } = await stage();
  let busy = true;
  bus.subscribe(`${namespace}.ended.any`, (request) =>
    busy ? refuse(bus, request, new SkaldError("busy", "too many requests")) : answer(bus, request, {}),
  );
  await bus.flush();
  await serve(shopOn({ store: sqlite(openSqlite(Libsql)), write() {} }));
  expect(await send("a", position(1, 1))).toMatchObject({
    code: "unconfirmed",
    message: expect.stringContaining("encrypted"),
  });
  busy = false;
  expect(await send("a", position(1, 1))).toEqual(done);
});

test("a slow database is left out of further answers until it has caught up", async () => {
  const { bus, serve } = await stage();
  const store = memory();
  await serve(shopOn({ store, write() {} }));
  const waiting = [];
  const slow = vi.spyOn(store.ledger, "positions").mockImplementation(() => new Promise((go) => waiting.push(go)));
  const survey = async () => (await ask(bus, bus.subjects.survey("positions"), {}, 20_000)).databases.length;
  const first = Array.from({ length: 8 }, survey);
  await until("eight open questions", () => waiting.length === 8);
  expect(await survey()).toBe(0);
  slow.mockRestore();
  for (const go of waiting) go([]);
  expect([...(await Promise.all(first)), await survey()]).toEqual(Array(9).fill(1));
});

test("each of a process's databases takes a new owner's watermark, though only the newest position was checked", async () => {
  const { namespace, bus } = await stage();
  const shops = [inMemory(), inMemory()];
  for (const [n, shop] of shops.entries()) await shop.send("run", "a", { position: position(1, 5 + n) }, { namespace });
  const head = position(2, 9);
  const watermarks = async (checked) => {
    const { databases } = await testify(bus, shops, { heads: [{ position: head, checked, issued: {} }] });
    return databases.map(({ watermarks }) => watermarks);
  };
  expect(await watermarks([position(1, 4)])).toEqual([[], []]);
  expect(await watermarks((await testify(bus, shops, {})).positions)).toEqual([[head], [head]]);
});

test("a copy of a database's file is another database", async () => {
  const { serve } = await stage();
  const [file, copy] = ["a.db", "b.db"].map((name) => join(tempDir(), name));
  const db = openSqlite(Libsql, file);
  await serve(shopOn({ store: sqlite(db), write() {} }));
  db.exec("PRAGMA wal_checkpoint(TRUNCATE)");
  copyFileSync(file, copy);
  await expect(serve(shopOn({ store: sqlite(openSqlite(Libsql, copy)), write() {} }))).rejects.toThrow(
    "another database",
  );
});

test("of three replicas with their own databases that start at once, one serves", async () => {
  for (let round = 0; round < 10; round++) {
    const { serve, connect } = await stage();
    const buses = await Promise.all([connect(), connect(), connect()]);
    const started = await Promise.allSettled(buses.map((bus) => serve(inMemory(), bus)));
    const serving = () => started.filter((each) => each.status === "fulfilled" && each.value.report().length > 0);
    await until("the others to give way", () => serving().length <= 1);
    expect(serving()).toHaveLength(1);
  }
});

test("of two replicas that meet only later, the younger stops and says why", async () => {
  const { serve, connect, send } = await stage();
  const { lines, logger } = capturedLogger();
  const [elder, younger] = await Promise.all([connect(), connect({ logger })]);
  const effects = [];
  await serve(shopOn({ store: memory(), write: () => effects.push("elder") }), elder);
  const startedAt = Date.now();
  await until("the clock to move", () => Date.now() > startedAt);
  // As on the far side of a split network, its first question reaches nobody.
  const request = younger.request.bind(younger);
  younger.request = (_subject, ...rest) => {
    younger.request = request;
    return request("nobody", ...rest);
  };
  const running = await serve(shopOn({ store: memory(), write: () => effects.push("younger") }), younger).catch(
    () => {},
  );
  await until("the younger to stop", () => !running?.report().length);
  await younger.flush();
  for (let count = 0; count < 10; count++) await send(`k${count}`, undefined);
  expect(effects).toEqual(Array(10).fill("elder"));
  expect(lines).toContainEqual(
    expect.objectContaining({ level: 50, error: expect.stringContaining("another database") }),
  );
});

test("a replica that has given way prunes no more", async () => {
  const { serve, connect } = await stage();
  const [elder, younger] = [inMemory(), inMemory()];
  const [elderPages, youngerPages] = [elder, younger].map(({ store }) => vi.spyOn(store.ledger, "commands"));
  await serve(elder, undefined, { pruneEvery: 10 });
  const startedAt = Date.now();
  await until("the clock to move", () => Date.now() > startedAt);
  const bus = await connect();
  // As on the far side of a split network, its questions reach nobody.
  const request = bus.request.bind(bus);
  bus.request = (_subject, ...rest) => request("nobody", ...rest);
  const running = await serve(younger, bus, { pruneEvery: 10 });
  await until("the younger to prune", () => youngerPages.mock.calls.length > 0);
  bus.request = request;
  await until("the younger to stop", () => running.report().length === 0);
  for (const pages of [elderPages, youngerPages]) pages.mockClear();
  await until("the elder to prune several times", () => elderPages.mock.calls.length > 20);
  expect(youngerPages).not.toHaveBeenCalled();
});

test("a replica runs nothing and hears no event while the others cannot say whether they share its database", async () => {
  const { serve, connect, send } = await stage();
  const db = openSqlite(Libsql);
  const elder = await serve(shopOn({ store: sqlite(db), write() {} }));
  db.close();
  const bus = await connect();
  bus.timings = { ...bus.timings, replicaAnswerMs: 3000 };
  const effects = [];
  const started = vi.spyOn(EventService.prototype, "start");
  cleanUp(() => started.mockRestore());
  await serve(shopOn({ store: memory(), write: (_, what) => effects.push(what) }), bus);
  const replies = await Promise.all(Array.from({ length: 30 }, (_, index) => send(`k${index}`, undefined)));
  expect(replies).toContainEqual(expect.objectContaining({ message: expect.stringContaining("have not said") }));
  expect([effects, started.mock.calls]).toEqual([[], []]);
  await elder.stop();
  await until("it to serve", async () => (await send("k", undefined)).outcome === "done");
  await until("its subscriptions", () => started.mock.calls.length === 1);
});

test("two processes may divide a participant's commands between their databases", async () => {
  const { serve, connect, send } = await stage();
  await serve(inMemory());
  const bus = await connect();
  bus.timings = { ...bus.timings, replicaAnswerMs: 200 };
  const counting = contract("shop", { count: { input: z.any(), output: z.any() } });
  await serve(implement(counting, memory(), { count: { run: () => 3 } }), bus);
  expect(await ask(bus, bus.subjects.command("shop", "count"), message("run"), 20_000)).toMatchObject({ output: 3 });
  expect(await send("k", undefined)).toEqual(done);
});

test("a process does not prune the commands that another serves from the same database", async () => {
  const { namespace, bus, serve, send } = await stage();
  const store = memory();
  const give = contract("shop", { give: { input: z.any(), output: z.any() } });
  const greeted = new Promise((resolve) =>
    bus.subscribe(
      bus.subjects.replicas("shop"),
      ({ data, reply }) => !reply && decode(data).commands.includes("shop.take") && resolve(),
    ),
  );
  const other = implement(give, store, { give: { run() {} } });
  await serve(other, undefined, { pruneEvery: 10 });
  await serve(shopOn({ store, write() {} }));
  await greeted;
  await other.handle("give", message("run"), { namespace });
  await send("a", undefined);
  const pages = vi.spyOn(store.ledger, "marked");
  await until("several passes", () => pages.mock.calls.length > 10);
  expect(new Set(pages.mock.calls.slice(4).map(([{ command }]) => command))).toEqual(new Set(["shop.give"]));
});

test("a stop does not wait for an engine that leaves the questions of witness and pruning unanswered", async () => {
  const { namespace, bus, connect } = await stage();
  const { lines, logger } = capturedLogger();
  const asked = [];
  bus.subscribe(`${namespace}.ended.frozen`, (request) => asked.push(...decode(request.data).ids));
  await bus.flush();
  const shop = inMemory();
  await shop.send("run", "old", { saga: "frozen", position: position(1, 8) }, { namespace });
  const running = await startParticipants(await connect({ logger }), [shop], { pruneEvery: 20 });
  const command = message("run", "new", { saga: "frozen", position: position(2, 3) });
  const reply = ask(bus, `${namespace}.cmd.shop.take`, command, 20_000);
  await until("both questions", () => asked.includes("id-old") && asked.includes("id-new"));
  await running.stop();
  expect(await reply).toEqual({ outcome: "retry", code: "unconfirmed", message: expect.stringContaining("stopping") });
  expect(JSON.stringify(lines)).not.toContain("no answer");
});
