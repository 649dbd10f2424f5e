import { afterEach, expect, test, vi } from "vitest";
import { until } from "../support/index.js";
import { approval, nap, order } from "./sagas.js";
import { awake, down, world } from "./world.js";

const hourMs = 3_600_000;
const realNow = Date.now;
const setClock = (offsetMs) => vi.spyOn(Date, "now").mockImplementation(() => realNow() + offsetMs);
afterEach(() => vi.restoreAllMocks());

test("cancel undoes at once in a one-hour back-off, and a second cancel changes nothing", async () => {
  const w = await world();
  w.stand.script = (command, apply) => (command.op === "run" ? { ...down, afterMs: hourMs } : apply());
  await w.engine({ stepTimeout: "2h" });
  await w.client.start(order, { id: "a", input: {} });
  const history = async () => (await w.client.get(order, "a", { history: true })).history;
  await until("the failure", async () => (await history()).some(({ type }) => type === "attemptFailed"));
  await w.client.cancel(order, "a");
  expect((await w.client.outcome(order, "a")).failure).toEqual({ step: "hold", code: "cancelled" });
  const before = await history();
  expect((await w.client.cancel(order, "a")).status).toBe("compensated");
  expect(await history()).toEqual(before);
  expect(w.stand.seen.map(({ op }) => op)).toEqual(["run", "undo"]);
});

test("timers from before, during and after kill -9 each take effect once, and none early", async () => {
  const w = await world();
  const first = await w.process();
  const lengths = { before: 50, during: hourMs / 2, after: hourMs + 3000 };
  const startedAt = {};
  for (const [id, input] of Object.entries(lengths))
    startedAt[id] = (await w.client.start(nap, { id, input })).started.startedAt;
  await w.client.outcome(nap, "before");
  await first.kill();
  w.processClock.aheadMs = hourMs;
  await w.process();
  for (const [id, lengthMs] of Object.entries(lengths)) {
    await w.client.outcome(nap, id);
    const { history } = await w.client.get(nap, id, { history: true });
    const woke = history.filter(({ type, step }) => type === "stepDone" && step === "nap");
    expect(woke).toHaveLength(1);
    expect(woke[0].at).toBeGreaterThanOrEqual(startedAt[id] + lengthMs);
    expect(w.stand.standing(id)).toEqual(["ship"]);
  }
});

test("a sleep of 30 days needs no actor, does not fire on day 29, and fires on day 30", async () => {
  const w = await world();
  const engine = await w.engine({ partitions: 1 });
  await w.client.start(nap, { id: "month", input: "30d" });
  expect(awake(engine)).toBe(0);
  setClock(29 * 24 * hourMs);
  await w.client.run(nap, { id: "probe", input: 20 });
  expect(await w.client.get(nap, "month")).toMatchObject({ status: "running", step: "nap" });
  setClock(30 * 24 * hourMs);
  expect((await w.client.outcome(nap, "month")).status).toBe("completed");
});

test("a clock that steps forward an hour times nothing out untried, and one that steps back stops no retry", async () => {
  const w = await world();
  w.stand.script = (command, apply) => (command.step === "hold" ? { ...down, afterMs: 60_000 } : apply());
  await w.engine();
  for (const [id, offsetMs] of [
    ["forward", hourMs],
    ["back", 0],
  ]) {
    const { script } = w.stand;
    await w.client.start(order, { id, input: {} });
    const failed = async () =>
      (await w.client.get(order, id, { history: true })).history.at(-1).type === "attemptFailed";
    await until("the first failure", failed);
    w.stand.heal();
    setClock(offsetMs);
    expect((await w.client.outcome(order, id)).status).toBe("completed");
    const { history } = await w.client.get(order, id, { history: true });
    expect(history.filter(({ type }) => type === "stepDone").map(({ step }) => step)).toEqual(["hold", "pay", "ship"]);
    w.stand.script = script;
  }
  expect(await w.letters()).toEqual([]);
});

test("an op whose time ran out while no engine ran gets a full attempt first", async () => {
  const w = await world();
  w.stand.script = () => down;
  const first = await w.engine({ stepTimeout: "1m" });
  await w.client.start(order, { id: "a", input: {} });
  await first.stop();
  w.stand.heal();
  setClock(hourMs);
  await w.engine();
  expect((await w.client.outcome(order, "a")).status).toBe("completed");
  expect(await w.letters()).toEqual([]);
});

test("a signal that does not come compensates with a dead letter, and is then too late", async () => {
  const w = await world();
  await w.engine();
  await w.client.run(approval, { id: "a", input: {}, until: "hold" });
  setClock(31 * 24 * hourMs);
  expect((await w.client.outcome(approval, "a")).failure).toEqual({ step: "approved", code: "timedOut" });
  expect(await until("the letter", async () => (await w.letters())[0])).toMatchObject({
    step: "approved",
    next: "compensating",
  });
  const late = w.client.signal(approval, "a", { name: "approved", signalId: "1", data: { by: "x" } });
  await expect(late).rejects.toMatchObject({ code: "tooLate" });
});

test("a saga without progress is logged as stalled once, with its step and no payload", async () => {
  const w = await world();
  w.stand.script = (command, apply) => (command.id === "slow" ? down : apply());
  await w.engine({ warnAfter: "300ms" });
  await w.client.start(order, { id: "slow", input: { card: "4242" } });
  const stalled = () => w.logs.filter(({ msg, id }) => msg.startsWith("stalled") && id === "slow");
  await until("the warning", () => stalled().length > 0);
  const attempts = w.stand.seen.length;
  await until("two more attempts", () => w.stand.seen.length >= attempts + 2);
  expect(stalled()).toMatchObject([{ saga: "order", id: "slow", step: "hold" }]);
  expect(JSON.stringify(w.logs)).not.toContain("card");
});
