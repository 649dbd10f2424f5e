import { contract, implement, memory, saga, startParticipants } from "skald-sagas";
import { expect, test } from "vitest";
import { z } from "zod";
import { explain } from "../../src/operator/explain.js";
import { readJournal } from "../../src/operator/journal.js";
import { listSagas } from "../../src/operator/list.js";
import { cleanUp, until } from "../support/index.js";
import { ids, openMarket, orderWith } from "./market.js";

const look = async ({ bus }, name, id, seq?) => explain(bus, await readJournal(bus, name, id), seq);
const flat = (steps) => steps.flatMap((view) => [`${view.step || view.name} ${view.state}`, ...flat(view.steps ?? [])]);
const Any = z.looseObject({});

test("every kind of step is told, going forward", async () => {
  const world = await openMarket();
  await world.client.start("market", { id: "m", input: { sleep: "30d" } });
  await world.reach("market", "m", "approval");
  const waiting = await look(world, "market", "m");
  expect(flat(waiting.steps)).toEqual([
    "draft standby",
    "coupon accepted",
    "gift skipped",
    "parallel done",
    "stock done",
    "cover done",
    "cover.policy done",
    "approval waiting",
    "cooling ahead",
    "payment ahead",
    "sellers ahead",
    "sellers.pack ahead",
    "sellers.post ahead",
  ]);
  const deadlineAt = waiting.startedAt + 2 * 3_600_000;
  expect(waiting).toMatchObject({ holding: ["stock", "cover.policy"], deadlineAt, nextDeadlineAt: deadlineAt });
  expect(waiting.next.command).toEqual({ verb: "signal", operands: ["market", "m", "approval"] });
  expect(waiting.steps.filter((view) => view.noReturn).map((view) => view.name)).toEqual(["payment"]);

  await world.client.signal("market", "m", { name: "approval", signalId: 1, data: {} });
  const asleep = (await look(world, "market", "m")).steps.find((view) => view.present);
  expect(asleep).toMatchObject({
    step: "cooling",
    state: "sleeping",
    detail: expect.stringMatching(/wakes in (29|30)d/),
  });

  await world.client.cancel("market", "m");
  await world.client.outcome("market", "m");
  const undone = await look(world, "market", "m");
  expect(flat(undone.steps)).toEqual(
    expect.arrayContaining(["draft done", "coupon accepted", "cover undone", "cooling interrupted", "payment unused"]),
  );
  expect([undone.holding, undone.next]).toEqual([[], undefined]);
});

test("each item is stuck by itself, and the advice names one", async () => {
  const world = await openMarket();
  await world.client.start("market", { id: "m", input: { sellers: ["a]b", "c.d"] } });
  await world.client.signal("market", "m", { name: "approval", signalId: 1, data: {} });
  await until("both items", async () => (await look(world, "market", "m")).stuckSteps.length === 2);
  expect((await look(world, "market", "m")).next.otherwise.command.flags).toContain("sellers[a%5Db].post");
  await world.client.resolve("market", "m", { step: "sellers[c.d].post", verdict: "done", output: {} });
  const { steps, next } = await look(world, "market", "m");
  expect(steps.at(-1).steps.map(({ name, state }) => `${name} ${state}`)).toEqual(["a]b stuck", "c.d done"]);
  expect(next.otherwise.command.flags.slice(0, 2)).toEqual(["--step", "sellers[a%5Db].post"]);
});

test("it tells who is listening, and never calls a participant absent for ignoring the survey", async () => {
  const world = await openMarket({ sagas: [orderWith("3s")] });
  await world.run("order", ["unheard"]);
  const listening = async (id) => (await look(world, "order", id)).listeners[0].listening;
  expect(await listening("unheard")).toBe("no");

  const heard = [];
  const foreign = world.bus.subscribe("skald.cmd.carrier.ship", (message) => {
    heard.push(message);
    world.bus.publish(message.reply, Buffer.from('{"outcome": "retry", "message": "no trucks"}'));
  });
  await world.bus.flush();
  await world.run("order", ["foreign"]);
  const commands = heard.length;
  expect(await listening("foreign")).toBe("unknown");
  expect(heard.length).toBe(commands);
  foreign.unsubscribe();

  await world.serve("carrier");
  await until("the carrier to be seen", async () => (await listening("unheard")) === "yes");
});

test("a command that finishes later is a planned wait, and one that keeps failing is stalled", async () => {
  const desk = contract("desk", { file: { input: Any, output: Any } });
  const permit = saga("permit", { version: 1, input: Any })
    .retryable("file", desk.file, ({ input }) => input)
    .returns();
  const world = await openMarket({ sagas: [permit], warnAfter: "50ms", serve: [] });
  const run = ({ input, pending }) => (input.later ? pending() : Promise.reject(new Error("out of ink")));
  const running = await startParticipants(world.bus, [
    implement(desk, memory(), { file: { outside: true, keyLifetime: "12h", run } }),
  ]);
  cleanUp(() => running.stop());
  await world.client.start(permit, { id: "later", input: { later: true } });
  await until("pending", async () => (await look(world, "permit", "later")).steps[0].state === "pending");
  await world.client.start(permit, { id: "failing", input: {} });
  await until("attempts", async () => (await look(world, "permit", "failing")).steps[0].attempts >= 3);
  expect(await look(world, "permit", "failing")).toMatchObject({
    stalled: true,
    lastError: { message: expect.stringContaining("out of ink") },
    steps: [{ state: "retrying", noReturn: true }],
  });
  expect(await look(world, "permit", "later")).toMatchObject({ stalled: false, lastError: undefined });
  const listed = async (statuses) => (await listSagas(world.bus, { statuses }, 9)).rows.map(({ id }) => id);
  expect([await listed(["stalled"]), await listed(["running"])]).toEqual([["failing"], ["failing", "later"]]);
});

test("a held saga is drawn by the definition that it started under, and code that throws is named", async () => {
  const broken = saga("broken", { version: 1, input: Any })
    .sleep("nap", () => JSON.parse("{"))
    .returns();
  const next = saga("market", { version: 2, input: Any }).sleep("nap", 1).returns();
  const world = await openMarket();
  await world.client.start("market", { id: "m", input: {} });
  await world.reach("market", "m", "approval");
  await world.engine.stop();
  await world.startEngine({ sagas: [broken, next] });
  await until("the hold", async () => (await look(world, "market", "m")).held);
  const held = await look(world, "market", "m");
  expect(flat(held.steps)).toEqual(expect.arrayContaining(["approval held", "payment ahead"]));
  expect(held.next).toEqual({
    text: expect.stringContaining("load version 1 of market"),
    otherwise: expect.objectContaining({ command: expect.objectContaining({ verb: "migrate" }) }),
  });
  expect((await world.json("status")).problems).toContain("market v1 has 1 live saga, and is loaded on 0 of 1 engine");
  expect((await world.cli("retry", "--all", "--yes")).stderr).toContain("Left alone: 1 held");

  await world.run("broken", ["b"]);
  expect(await look(world, "broken", "b")).toMatchObject({
    steps: [{ state: "stuck", present: true }],
    next: { command: { verb: "retry" } },
  });
});

test("a journal longer than a message is the same from the engine, the log and the archive", async () => {
  const world = await openMarket({ serve: ["depot", "bank", "carrier"] });
  await world.client.start("market", { id: "m", input: { note: "x".repeat(100_000), sellers: ids(5) } });
  await world.reach("market", "m", "approval");
  const served = await readJournal(world.bus, "market", "m");
  await world.engine.stop();
  expect(await readJournal(world.bus, "market", "m")).toEqual({ ...served, engine: undefined });

  const engine = await world.startEngine();
  await world.client.cancel("market", "m");
  await world.client.outcome("market", "m");
  const ended = await readJournal(world.bus, "market", "m");
  for (const { store } of engine.ownership.owned.values()) await store.archive.flush();
  await engine.stop();
  expect((await readJournal(world.bus, "market", "m")).events).toEqual(ended.events);
  expect(flat((await look(world, "market", "m", served.events.length)).steps)).toContain("approval waiting");
});

test("a command that was fenced once its key was too old is not advised a retry, which could never work", async () => {
  const provider = contract("provider", { call: { input: Any, output: Any } });
  const before = saga("before", { version: 1, input: Any })
    .pivot("call", provider.call, () => ({}))
    .returns();
  const past = saga("past", { version: 1, input: Any })
    .retryable("call", provider.call, () => ({}))
    .returns();
  const world = await openMarket({ sagas: [before, past], serve: [] });
  const run = () => Promise.reject(new Error("the provider is down"));
  const participant = implement(provider, memory(), {
    call: { outside: true, keyLifetime: "50ms", run, reconcile: ({ fenced }) => fenced() },
  });
  cleanUp((await startParticipants(world.bus, [participant])).stop);
  for (const name of ["before", "past"]) await world.run(name, ["a"]);

  expect((await look(world, "before", "a")).next.command).toEqual({ verb: "cancel", operands: ["before", "a"] });
  await world.client.cancel("before", "a");
  expect((await world.client.outcome("before", "a")).status).toBe("compensated");
  expect((await look(world, "past", "a")).next).toMatchObject({
    text: expect.stringContaining("a retry cannot help"),
    command: { verb: "resolve", flags: expect.arrayContaining(["--step", "call"]) },
  });
});
