import { saga } from "skald-sagas";
import { afterEach, expect, test, vi } from "vitest";
import { z } from "zod";
import { readPauses } from "../../../src/persistence/pauses.js";
import { api } from "../../../src/transport/jetstream/api.js";
import { requestPause } from "../../../src/transport/pause-requests.js";
import { skald, until } from "../../support/index.js";
import { approval, nap, order, shop } from "../sagas.js";
import { down, ids, world } from "../world.js";

const dayMs = 24 * 3_600_000;
const realNow = Date.now;
const setClock = (offsetMs) => vi.spyOn(Date, "now").mockImplementation(() => realNow() + offsetMs);
afterEach(() => vi.restoreAllMocks());

const pause = (w, target, paused = true) => requestPause(w.bus, { target, paused, by: "ops" });
const allKnow = (engines, target) =>
  until("every engine to know", () => engines.every(({ context }) => context.flow.pauses.pauses.has(target)));

const hurried = saga("hurried", { version: 1, input: z.any(), deadline: "1h" })
  .compensable("hold", shop.hold, () => ({}))
  .returns();

test("a paused command is sent by no engine, also after a restart, and no step or deadline runs out", async () => {
  const w = await world();
  const sagas = [order, hurried, nap];
  const engines = [await w.engine({ sagas }), await w.engine({ sagas })];
  w.stand.script = (command, apply) => (command.step === "hold" ? down : apply());
  await w.client.start(order, { id: "failing", input: {} });
  expect(await pause(w, "shop.hold")).toEqual({ target: "shop.hold", paused: true, changed: true });
  expect((await pause(w, "shop.hold")).changed).toBe(false);
  await allKnow(engines, "shop.hold");
  await w.client.run(nap, { id: "flush", input: 1 });
  w.stand.heal();
  w.stand.seen = [];
  for (const id of ids(6)) await w.client.start(hurried, { id, input: {} });
  setClock(dayMs);
  await w.client.run(nap, { id: "other", input: 1 });
  for (const engine of engines) await engine.stop();
  await w.engine({ sagas });
  await w.client.run(nap, { id: "later", input: 1 });
  expect(w.stand.seen.filter(({ step }) => step === "hold")).toEqual([]);
  await pause(w, "shop.hold", false);
  expect((await w.client.outcome(order, "failing")).status).toBe("completed");
  for (const id of ids(6)) expect((await w.client.outcome(hurried, id)).status).toBe("completed");
  expect(await w.letters()).toEqual([]);
});

test("a paused saga takes signals and cancels, and its wait goes on with the time that it had left", async () => {
  const w = await world();
  await w.engine({ partitions: 1 });
  for (const id of ["waits", "signalled", "cancelled"]) await w.client.run(approval, { id, input: {}, until: "hold" });
  await pause(w, "approval");
  setClock(100 * dayMs);
  await w.client.run(nap, { id: "probe", input: 2100 });
  const signal = { name: "approved", signalId: "1", data: { by: "x" } };
  expect((await w.client.signal(approval, "signalled", signal)).status).toBe("completed");
  expect((await w.client.cancel(approval, "cancelled")).status).toBe("compensating");
  await w.client.run(nap, { id: "flush", input: 1 });
  expect(w.stand.ops("cancelled")).toEqual(["run hold"]);
  await pause(w, "approval", false);
  expect((await w.client.outcome(approval, "cancelled")).status).toBe("compensated");
  setClock(129 * dayMs);
  await w.client.run(nap, { id: "second", input: 2100 });
  expect((await w.client.get(approval, "waits")).status).toBe("running");
  setClock(131 * dayMs);
  expect((await w.client.outcome(approval, "waits")).failure).toEqual({ step: "approved", code: "timedOut" });
});

test("a running engine puts the pauses back into a catalog that was lost", async () => {
  const w = await world({ timings: { maintainEveryMs: 100 } });
  await w.engine({ partitions: 1 });
  await pause(w, "order");
  await api(w.bus, "STREAM.DELETE.skald_catalog");
  await until("the pause to be back", async () => (await readPauses(w.bus)).pauses.has("order"));
  expect((await pause(w, "order", false)).changed).toBe(true);
  expect((await w.client.run(order, { id: "a", input: {} })).status).toBe("completed");
});

test("skald pause and resume, with what show and status say meanwhile", async () => {
  const w = await world();
  await w.engine();
  const run = (...args) => skald([...args, "--server", w.broker.url]).finished();
  await expect(pause(w, "shop.hodl")).rejects.toMatchObject({
    code: "notFound",
    message: expect.stringContaining("shop.hold"),
  });
  expect((await run("pause", "shop.pay", "--reason", "an incident", "--by", "ops")).stdout).toBe(
    "shop.pay is paused\n",
  );
  await w.client.run(order, { id: "a", input: {}, until: "hold" });
  const [show, status] = await Promise.all([run("show", "order", "a"), run("status")]);
  expect(show.stdout).toMatch(/paused at pay: shop.pay was paused .* ago by ops: an incident/);
  expect(show.stdout).toMatch(/> paused +pay .*skald resume shop.pay/s);
  expect(status.stdout).toMatch(/Paused +shop.pay was paused .* an incident/);
  expect((await run("resume", "shop.pay")).stdout).toBe("shop.pay is resumed\n");
  expect((await w.client.outcome(order, "a")).status).toBe("completed");
});
