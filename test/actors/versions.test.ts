import { saga, startEngine } from "skald-sagas";
import { expect, test } from "vitest";
import { z } from "zod";
import { until } from "../support/index.js";
import { order, shop } from "./sagas.js";
import { down, ids, world } from "./world.js";

const changed = (version) =>
  saga("order", { version, input: z.any() })
    .compensable("check", shop.hold, () => ({}))
    .compensable("hold", shop.hold, () => ({}))
    .pivot("pay", shop.pay, () => ({}))
    .returns();

test("a saga whose definition is gone is held, and goes on once it is back", async () => {
  const w = await world();
  w.stand.script = () => down;
  const first = await w.engine({ sagas: [order] });
  await w.client.start(order, { id: "a", input: {} });
  await first.stop();
  await w.bus.flush();
  w.stand.seen = [];
  w.stand.heal();
  const second = await w.engine({ sagas: [changed(2)] });
  expect((await w.reaches(order, "a", "stuck")).reason).toContain("version 1 of saga order is not loaded");
  expect(await until("the letter", async () => (await w.letters())[0])).toMatchObject({ id: "a", next: "operator" });
  expect(w.stand.ops("a")).toEqual([]);
  await second.stop();
  await w.engine({ sagas: [order, changed(2)] });
  await w.reaches(order, "a", "completed");
  expect(w.stand.standing("a")).toEqual(["hold", "pay", "ship"]);
});

test("a rolling deploy starts the new version only when every engine has it, and strands nothing", async () => {
  const w = await world();
  const deploy = (...sagas) => w.engine({ sagas, partitions: 8 });
  const start = async (prefix) => {
    const handles = await Promise.all(ids(20, prefix).map((id) => w.client.start("order", { id, input: {} })));
    return [...new Set(handles.map(({ started }) => started.version))];
  };
  w.stand.script = (command, apply) => (command.step === "pay" ? down : apply());
  const [oldA, oldB] = [await deploy(order), await deploy(order)];
  await oldA.stop();
  const fresh = [await deploy(order, changed(2))];
  await until("the new engine to hear the old", () => fresh[0].context.definitions.forStart("order").version === 1);
  expect(await start("mixed")).toEqual([1]);
  await oldB.stop();
  fresh.push(await deploy(order, changed(2)));
  await until("agreement", () => fresh.every(({ context }) => context.definitions.forStart("order").version === 2));
  expect(await start("new")).toEqual([2]);
  w.stand.heal();
  for (const id of [...ids(20, "mixed"), ...ids(20, "new")])
    expect((await w.client.outcome("order", id)).status).toBe("completed");
  expect(await w.letters()).toEqual([]);
});

test("an engine refuses two definitions under one version, and an unfinished one", async () => {
  const { bus } = await world();
  await expect(startEngine(bus, { sagas: [order, changed(1)] })).rejects.toThrow(
    "two definitions of saga order have version 1",
  );
  await expect(startEngine(bus, { sagas: [saga("x", { version: 1, input: z.any() })] })).rejects.toThrow(".returns()");
});
