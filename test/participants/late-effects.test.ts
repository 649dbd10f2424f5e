// An effect that its saga can no longer take into account is a dead letter until a person closes it.
import BetterSqlite from "better-sqlite3";
import { beforeAll, expect, test, vi } from "vitest";
import { z } from "zod";
import { contract, createClient, implement, saga, sqlite, startEngine } from "../../src/index.js";
import { checkHealth } from "../../src/operator/health.js";
import { listLetters } from "../../src/operator/letters.js";
import { ArchiveWindow } from "../../src/persistence/archive/retention.js";
import { ask } from "../../src/transport/wire.js";
import { world as standWorld } from "../actors/world.js";
import { worldOn } from "../choreography/fixtures.js";
import { type Broker, cleanUp, skald, startBroker, until } from "../support/index.js";

const Nothing = z.object({});
const till = contract("till", {
  hold: { input: Nothing, output: Nothing, undoable: true },
  charge: { input: Nothing, output: Nothing, rejects: { declined: Nothing } },
});
const order = saga("order", { version: 1, input: Nothing })
  .compensable("hold", till.hold, () => ({}))
  .pivot("pay", till.charge, () => ({}))
  .returns();
const paid = { outcome: "done", output: {} };

let broker: Broker;
beforeAll(async () => {
  broker = await startBroker();
});

async function shop({ charge = {}, hold = {} }, options = {}) {
  const world = await worldOn(broker);
  const db = new BetterSqlite(":memory:");
  const outside = { outside: true, keyLifetime: "1h" };
  const cashier = implement(till, sqlite(db), {
    hold: { ...outside, run: () => ({}), undo() {}, ...hold },
    charge: { ...outside, run: ({ pending }) => pending(), ...charge },
  });
  const engine = async () => {
    const started = await startEngine(world.bus, { sagas: [order], partitions: 1, ...options });
    cleanUp(() => started.stop());
    return started;
  };
  const [serving, running] = await Promise.all([world.serve([cashier]), engine()]);
  const client = createClient(world.bus);
  await client.start(order, { id: "o-1", input: {} });
  const key = await until("the call", () =>
    db.prepare("SELECT key FROM skald_barrier WHERE command = 'till.charge'").pluck().get(),
  );
  const late = async () => (await listLetters(world.bus, {})).filter(({ cause }) => cause === "lateEffect");
  const cancelled = async () => (await client.cancel(order, "o-1")) && (await client.outcome(order, "o-1")).status;
  const letter = () => until("the letter", async () => (await late())[0]);
  const drained = () => until("an empty outbox", () => db.prepare("SELECT 1 FROM skald_outbox").all().length === 0);
  return { ...world, cashier, serving, running, engine, client, key, late, cancelled, letter, drained };
}

test("a payment after its fence outlives every process and the pruning of letters, until it is closed with who and why", async () => {
  const world = await shop({ charge: { reconcile: ({ fenced }) => fenced() } });
  expect(await world.cancelled()).toBe("compensated");
  await Promise.all([world.serving.stop(), world.running.stop()]);
  expect(await world.cashier.complete("charge", world.key, paid)).toMatchObject({ verdict: { outcome: "fenced" } });
  const [, engine] = await Promise.all([world.serve([world.cashier]), world.engine()]);
  expect(await world.letter()).toMatchObject({
    saga: "order",
    id: "o-1",
    step: "pay",
    state: "open",
    needsOperator: true,
  });
  const stored = (await world.state("deadletters")).messages;
  const expiry = vi.spyOn(ArchiveWindow.prototype, "hasExpired").mockReturnValue(true);
  await engine.ownership.owned
    .get(0)
    .partition.letters.review()
    .finally(() => expiry.mockRestore());
  expect((await world.state("deadletters")).messages).toBeGreaterThanOrEqual(stored);
  expect((await checkHealth(world.bus)).problems).toEqual([expect.stringContaining("1 effect landed too late")]);
  // None of this needed JetStream of the participant.
  await expect(world.state("eventletters")).rejects.toThrow("not found");

  const flags = ["--server", broker.url, "--namespace", world.bus.subjects.namespace];
  const listed = await skald(["dead-letters", ...flags]).finished();
  expect(listed.stdout).toMatch(/open +order +o-1 +pay +lateEffect/);
  expect(listed.stderr).toContain("skald close order o-1");
  const closing = (body) => ask(world.bus, world.bus.subjects.close("order"), { id: "o-1", ...body }, 5000);
  await expect(closing({ by: "ops" })).rejects.toThrow("who closes it, and why");
  expect(
    (await skald(["close", "order", "o-1", "--by", "ops", "--reason", "refunded", ...flags]).finished()).code,
  ).toBe(0);
  await world.cashier.complete("charge", world.key, paid);
  await world.drained();
  expect(await world.late()).toMatchObject([{ state: "closed", closed: { by: "ops", reason: "refunded" } }]);
  expect((await checkHealth(world.bus)).problems).toEqual([]);
  await expect(closing({ by: "ops", reason: "again" })).rejects.toMatchObject({ code: "notFound" });
});

test.each([
  ["failed", paid, "pay took effect after ops had resolved it as failed"],
  ["done", paid, "done twice"],
  ["done", { outcome: "rejected", code: "declined", data: {} }, "pay was rejected after ops had resolved it as done"],
])("a webhook after a resolve as %s is a letter, also if no engine hears it at first", async (verdict, news, text) => {
  const world = await shop({}, { retryFor: 600 });
  expect(await world.cancelled()).toBe("stuck");
  await world.client.resolve(order, "o-1", { verdict, output: verdict === "done" ? {} : undefined, by: "ops" });
  await world.client.outcome(order, "o-1");
  await world.running.stop();
  expect(await world.cashier.complete("charge", world.key, news, { tellFor: 0 })).toMatchObject({ told: false });
  await world.engine();
  expect((await world.letter()).message).toContain(text);
});

test("a refund that returns after it was resolved by hand is a letter", async () => {
  let land = () => {};
  const slow = new Promise((resolve) => {
    land = resolve;
  });
  const world = await shop(
    { charge: { run: ({ reject }) => reject("declined", {}) }, hold: { undo: () => slow } },
    { retryFor: 600 },
  );
  expect((await world.client.outcome(order, "o-1")).status).toBe("stuck");
  await world.client.resolve(order, "o-1", { verdict: "done", by: "ops" });
  land();
  expect(await world.letter()).toMatchObject({ step: "hold", message: expect.stringContaining("undone twice") });
});

test("a verdict that a stuck saga can still take is no letter", async () => {
  const world = await shop({}, { retryFor: 600 });
  expect(await world.cancelled()).toBe("stuck");
  await world.cashier.complete("charge", world.key, paid);
  await world.drained();
  expect([(await world.client.outcome(order, "o-1")).status, await world.late()]).toEqual(["completed", []]);
});

test("without reconcile, a cancel of a pivot in doubt repeats its call, and the saga completes", async () => {
  let calls = 0;
  let up = false;
  const run = () => (++calls && up ? {} : Promise.reject(new Error("down")));
  const world = await shop({ charge: { run } });
  await until("a call", () => calls);
  await world.client.cancel(order, "o-1");
  up = true;
  expect((await world.client.outcome(order, "o-1")).status).toBe("completed");
});

test("past its key's lifetime with no hook, a step is stuck at once, and the advice names the hook", async () => {
  const world = await shop({ charge: { keyLifetime: 50, run: () => Promise.reject(new Error("down")) } });
  expect((await world.client.outcome(order, "o-1", { wait: "30s" })).status).toBe("stuck");
  const { stdout } = await skald([
    "show",
    "order",
    "o-1",
    "--server",
    broker.url,
    "--namespace",
    world.bus.subjects.namespace,
  ]).finished();
  expect(stdout).toMatch(/Next .*skald resolve order o-1 --step pay/);
  expect(stdout).toMatch(/reconcile hook.*skald retry order o-1/);
});

test.each([
  ["settle", "failed", paid, "pay took effect after ops had resolved it as failed"],
  ["run", "failed", paid, "pay took effect after ops had resolved it as failed"],
  ["settle", "done", { outcome: "fenced" }, "pay was fenced after ops had resolved it as done"],
])("an ordinary late reply to a %s that was resolved as %s is a letter", async (op, verdict, reply, text) => {
  const w = await standWorld();
  const engine = await w.engine({ partitions: 1 });
  const responders = new Map();
  w.stand.script = ({ id, step, op }, apply, respond) => {
    responders.set(`${id} ${op} ${step}`, respond);
    if (step === "pay") return op === "settle" ? { outcome: "retry", message: "down", final: true } : undefined;
    // One saga is still live when the reply comes, and the others are in the archive.
    return id === "live" && (op === "undo" || step === "ship") ? undefined : apply();
  };
  for (const id of ["rightly", "ended", "live"]) {
    await w.client.run("order", { id, input: {}, until: "hold" });
    await until("the pivot", () => responders.has(`${id} run pay`));
    await w.client.cancel("order", id);
    await w.reaches("order", id, "stuck");
    await w.client.resolve("order", id, {
      verdict,
      output: verdict === "done" ? { paid: true } : undefined,
      by: "ops",
    });
  }
  const { archive, entries } = engine.ownership.owned.get(0).store;
  await until("the archive", () => archive.flush().then(() => entries.size === 1));
  responders.get("rightly run hold")(paid);
  responders.get("rightly run pay")({ outcome: "fenced" });
  for (const id of ["ended", "live"]) responders.get(`${id} ${op} pay`)(reply);
  const late = async () => (await listLetters(w.bus, {})).filter(({ cause }) => cause === "lateEffect");
  await until("the letters", async () => (await late()).length >= 2);
  expect((await late()).map(({ id, state, message }) => [id, state, message]).sort()).toEqual(
    ["ended", "live"].map((id) => [id, "open", expect.stringContaining(text)]),
  );
});
