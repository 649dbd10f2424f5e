import { contract, saga } from "skald-sagas";
import { expect, test, vi } from "vitest";
import { z } from "zod";
import { Membership } from "../../src/actors/cluster/membership.js";
import { Probation } from "../../src/actors/saga/probation.js";
import { readJournal } from "../../src/operator/journal.js";
import { watchdogOf } from "../../src/runtime/watchdog.js";
import { ask } from "../../src/transport/wire.js";
import { cleanUp, skald, until } from "../support/index.js";
import { order, shop } from "./sagas.js";
import { ids, world } from "./world.js";

const none = () => ({});

test("code that loops makes its own saga stuck, wherever it is, and a retry goes on once it is mended", async () => {
  let mended = false;
  const loopsAt = (place, input, result?) => {
    while (input === place && !mended);
    return result;
  };
  const schema = (place) => z.any().refine((value) => loopsAt(place, value, true));
  const echo = contract("echo", { say: { input: z.any(), output: schema("output") } });
  const loops = saga("loops", { version: 1, input: schema("input") })
    .check("first", echo.say, ({ input }) => input)
    .check("mapper", echo.say, ({ input }) => loopsAt("mapper", input, {}))
    .check("when", echo.say, none, { when: ({ input }) => loopsAt("when", input, true) })
    .each(
      "key",
      ({ input }) => [input],
      (item) => item.check("say", echo.say, none),
      { key: (item) => loopsAt("key", item, "k") },
    )
    .waitFor("go", schema("data"), { timeout: "1h" })
    .returns(({ input }) => loopsAt("returns", input, {}));
  const w = await world({ timings: { sagaCodeMs: 60 } });
  await w.engine({ sagas: [order, loops] });
  const steps = { mapper: "mapper", when: "when", key: "key", returns: "returns", output: "first" };
  const signal = (id, data) => w.client.signal("loops", id, { name: "go", signalId: 1, data });
  for (const id of Object.keys(steps)) await w.client.start("loops", { id, input: id });
  const refusal = { code: "invalid", message: expect.stringContaining("a schema did not finish") };
  await expect(w.client.start("loops", { id: "input", input: "input" })).rejects.toMatchObject(refusal);
  await expect(signal("returns", "data")).rejects.toMatchObject(refusal);
  for (const id of Object.keys(steps)) await signal(id, {});

  expect(await w.client.run("order", { id: "healthy", input: {} })).toMatchObject({ status: "completed" });
  for (const [id, step] of Object.entries(steps)) {
    expect(await w.reaches("loops", id, "stuck")).toMatchObject({ step, reasonCode: "runaway" });
  }
  await until("the dead letters", async () => (await w.letters()).length === 5);
  expect((await w.letters()).map(({ id }) => id).sort()).toEqual(Object.keys(steps).sort());

  mended = true;
  for (const id of Object.keys(steps)) {
    await ask(w.bus, "skald.admin.retry.loops", { id }, 10_000);
    await w.reaches("loops", id, "completed");
  }
});

test("a starved engine tells the others before it gives code more time, and they do not take it for dead", async () => {
  const w = await world({ timings: { sagaCodeMs: 100, heartbeatEveryMs: 20 } });
  const context = { bus: w.bus, outages: { onEnd: () => () => {}, check() {} } };
  const member = (engine) => {
    const own = () => ({ engine, claimed: [], definitions: [] });
    const membership = new Membership({ ...context, id: engine }, own, () => {});
    cleanUp(() => membership.stop());
    return membership;
  };
  const [starved, other] = [member("starved"), member("other")];
  const spies = [vi.spyOn(process, "cpuUsage").mockReturnValue({ user: 20_000, system: 0 })];
  let looping = true;
  const job = watchdogOf(w.bus.timings).run(() => {
    while (looping);
  });
  try {
    await until("the longest try to be announced", () => other.peers()[0]?.overtimeMs === 800);
    starved.stop();
    const peersAfter = (ms) => {
      const later = performance.now() + ms;
      spies.push(vi.spyOn(performance, "now").mockReturnValue(later));
      return other.peers().length;
    };
    expect(peersAfter(w.bus.timings.deadAfterMs + 1)).toBe(1);
    expect(peersAfter(800)).toBe(0);
  } finally {
    looping = false;
    for (const spy of spies) spy.mockRestore();
  }
  await job;
});

test("a decision that is longer than the limit, though no step's code is, leaves the event loop its turns", async () => {
  let turn = 0;
  const perTurn = new Map();
  const slow = () => {
    perTurn.set(turn, (perTurn.get(turn) ?? 0) + 1);
    for (const end = performance.now() + 4; performance.now() < end; );
    return {};
  };
  const wide = saga("wide", { version: 1, input: z.any() })
    .each(
      "all",
      () => ids(150),
      (item) => item.compensable("hold", shop.hold, slow),
      { concurrency: 150 },
    )
    .returns();
  const w = await world({ timings: { sagaCodeMs: 300 } });
  await w.engine({ sagas: [wide] });
  const ticking = setInterval(() => turn++, 1);
  const { status } = await w.client.run("wide", { id: "w", input: {} }).finally(() => clearInterval(ticking));
  expect(status).toBe("completed");
  expect(Math.max(...perTurn.values())).toBeLessThan(10);
});

test("the time that a long decision takes is not taken from the steps that it starts, and moves no date", async () => {
  let lastRanAt = 0;
  const slow = () => {
    for (const end = performance.now() + 4; performance.now() < end; );
    lastRanAt = Date.now();
    return {};
  };
  const date = Date.now() + 3_600_000;
  const wide = saga("wide", { version: 1, input: z.any() })
    .each(
      "all",
      () => ids(40),
      (item) => item.parallel((both) => both.compensable("hold", shop.hold, slow).sleepUntil("rest", date)),
      { concurrency: 40 },
    )
    .returns();
  const w = await world();
  await w.engine({ sagas: [wide] });
  await w.client.start("wide", { id: "w", input: {} });
  const { events } = await readJournal(w.bus, "wide", "w");
  const starts = events.filter(({ type }) => type === "stepStarted");
  expect(Math.min(...starts.map(({ at }) => at))).toBeGreaterThanOrEqual(lastRanAt);
  const sleeps = starts.filter(({ kind }) => kind === "sleep");
  expect(sleeps.map(({ at, limitMs }) => at + limitMs)).toEqual(Array(40).fill(date));
});

test("a saga that ends every engine is stuck after the fourth, and those beside it complete", async () => {
  const w = await world();
  const serve = () =>
    skald(["serve", `${import.meta.dirname}/fatal-sagas.ts`, "--server", w.broker.url, "--partitions", "1"]);
  const first = serve();
  await first.printed('"serving"');
  let started = false;
  w.stand.script = (_command, apply) => until("all to have started", () => started).then(() => apply());
  for (const id of ["a", "b", "poison", "c", "d"]) await w.client.start("fatal", { id, input: id === "poison" });
  started = true;
  await first.exited;
  for (let ended = 1; ended < 4; ended++) await serve().exited;
  serve();
  expect(await w.reaches("fatal", "poison", "stuck")).toMatchObject({ reasonCode: "runaway" });
  for (const id of ["a", "b", "c", "d"]) await w.reaches("fatal", id, "completed");
  await until("the dead letter", async () => (await w.letters()).length > 0);
  expect(await w.letters()).toMatchObject([{ id: "poison" }]);
});

test("suspects run one at a time, and only progress clears one", async () => {
  const written = [];
  const deciding = [
    ["a", 1],
    ["b", 2],
    ["gone", 2],
  ];
  const log = {
    checkpoint: {
      epochs: [
        [1, 0],
        [2, 0],
      ],
      deciding,
    },
    writeCheckpoint: async (changes) => void written.push(Object.fromEntries(changes.deciding ?? [])),
  };
  const probation = new Probation(log, (key) => key !== "gone", 1000);
  const seen = [];
  const run = (key, events) => probation.run(key, async () => seen.push(written.at(-1)) && { events });
  await Promise.all([run("a", [{}]), run("b", [])]);
  expect(seen).toEqual([{ a: 2, b: 2 }, { b: 3 }]);
  await until("the mark to be taken back", () => written.at(-1).b === 2);
});
