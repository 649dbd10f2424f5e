import { saga } from "skald-sagas";
import { expect, test } from "vitest";
import { until } from "../support/index.js";
import { basket, order, shop } from "./sagas.js";
import { down, world } from "./world.js";

/** The same steps as `order`. Only the payment is short of time, so a busy machine times out no other step. */
const hastyOrder = saga("order", { version: 1, input: order.input })
  .compensable("hold", shop.hold, ({ input }) => input)
  .pivot("pay", shop.pay, () => ({}), { timeout: "500ms", retryFor: "200ms" })
  .retryable("ship", shop.ship, () => ({}))
  .returns(({ results }) => results.hold);

test.each([
  ["bytes that are no map", Buffer.from("oops")],
  ["an unknown outcome", { outcome: "maybe" }],
  ["an output that fails its schema", { outcome: "done", output: { paid: "yes" } }],
  ["an output that no payload can hold", { outcome: "done", output: { paid: true, at: Number.NaN } }],
])("%s is no verdict: the op is sent again under its key", async (_, bad) => {
  const w = await world();
  w.stand.script = (command, apply) => (command.step === "pay" && command.attempt === 1 ? bad : apply());
  await w.engine();
  expect((await w.client.run(order, { id: "a", input: {} })).status).toBe("completed");
  const attempts = w.stand.seen.filter(({ step }) => step === "pay");
  expect(attempts.map(({ attempt, key }) => [attempt, key])).toEqual(
    [1, 2].map((attempt) => [attempt, attempts[0].key]),
  );
});

test("a late done for a run does not pass for its undo", async () => {
  const w = await world();
  let answerRun = () => {};
  w.stand.script = (command, apply, respond) => {
    if (command.op === "run") answerRun = () => respond(apply());
    else answerRun();
  };
  await w.engine({ stepTimeout: "200ms", retryFor: "500ms" });
  expect(await w.client.run(order, { id: "a", input: {} })).toMatchObject({
    status: "stuck",
    failure: { code: "timedOut" },
  });
  expect(w.stand.standing("a")).toEqual(["hold"]);
});

test("a stuck saga sends nothing, and takes the pivot's late reply at another engine", async () => {
  const w = await world();
  let answerRun = () => {};
  w.stand.script = (command, apply, respond) => {
    if (command.step !== "pay") return apply();
    if (command.op === "run") answerRun = () => respond(apply());
  };
  const first = await w.engine({ sagas: [hastyOrder] });
  expect(await w.client.run(order, { id: "a", input: {} })).toMatchObject({ status: "stuck", step: "pay" });
  await first.stop();
  await w.bus.flush();
  w.stand.seen = [];
  await w.engine();
  answerRun();
  await w.reaches(order, "a", "completed");
  expect(w.stand.ops("a")).toEqual(["run ship"]);
});

test("three parallel steps answered in one tick, each twice, are recorded once and the next is sent once", async () => {
  const w = await world();
  const held = [];
  w.stand.script = (command, apply, respond) => {
    if (command.step === "pay") return apply();
    if (held.push(() => respond(apply())) === 3) for (const answer of [...held, ...held]) answer();
  };
  await w.engine();
  const keys = ["a.b", "x]y", "* >"];
  expect((await w.client.run(basket, { id: "a", input: keys })).output).toEqual(keys);
  const { history } = await w.client.get(basket, "a", { history: true });
  expect(history.filter(({ type, step }) => type === "stepDone" && step.endsWith(".hold"))).toHaveLength(3);
  expect(w.stand.seen.filter(({ step }) => step === "pay")).toHaveLength(1);
});

test("an operator's resolve is checked against the contract and journaled with who and why", async () => {
  const w = await world();
  w.stand.script = (command, apply) => (command.step === "pay" ? down : apply());
  await w.engine({ sagas: [hastyOrder] });
  await w.client.start(order, { id: "a", input: {} });
  await expect(w.client.retry(order, "nobody")).rejects.toMatchObject({ code: "notFound" });
  await w.reaches(order, "a", "stuck");
  await expect(w.client.resolve(order, "a", { verdict: "done", output: {} })).rejects.toThrow("output.paid");
  await w.client.resolve(order, "a", { verdict: "failed", by: "ops", reason: "the provider has no such charge" });
  await w.reaches(order, "a", "compensated");
  const { data } = await w.bus.request("skald.admin.inspect.order", Buffer.from('{"id":"a"}'), 20_000);
  const { events } = JSON.parse(Buffer.from(data).toString());
  expect(events).toContainEqual(
    expect.objectContaining({ action: "resolve", by: "ops", reason: "the provider has no such charge" }),
  );
  await until("both letters", async () => (await w.letters()).length === 2);
});

test("each attempt carries the log's position, and a new owner's undo still says which step ran", async () => {
  const w = await world();
  w.stand.script = (command, apply) => (command.op === "run" && command.input === "done" ? apply() : down);
  const first = await w.engine({ partitions: 1 });
  await w.client.start(basket, { id: "a", input: ["done", "unknown"] });
  const isDone = ({ type }) => type === "stepDone";
  await until("one verdict", async () => (await w.client.get(basket, "a", { history: true })).history.some(isDone));
  await w.client.cancel(basket, "a");
  await first.stop();
  await w.bus.flush();
  const [run] = w.stand.seen.splice(0);
  w.stand.heal();
  await w.engine({ partitions: 1 });
  await w.client.outcome(basket, "a");
  expect(Object.fromEntries(w.stand.seen.map(({ input, ran }) => [input, ran ?? false]))).toEqual({
    done: true,
    unknown: false,
  });
  const { position } = w.stand.seen.at(-1);
  expect(position).toMatchObject({ namespaceId: run.position.namespaceId, partition: 0 });
  expect([position.epoch > run.position.epoch, position.seq > run.position.seq]).toEqual([true, true]);
});

test("a final error ends its op at once, with its code", async () => {
  const w = await world();
  w.stand.script = (command, apply) =>
    command.step === "ship" ? { ...down, code: "keyExpired", final: true } : apply();
  await w.engine();
  expect(await w.client.run(order, { id: "a", input: {} })).toMatchObject({
    status: "stuck",
    reasonCode: "keyExpired",
  });
});

test("the poll and the settle of a step that was answered pending say so, also after a replay", async () => {
  const w = await world();
  w.stand.script = (command, apply) =>
    command.step === "pay" && command.op === "run" ? { outcome: "pending" } : apply();
  const first = await w.engine();
  await w.client.start(order, { id: "a", input: {} });
  await until(
    "the deferral",
    async () => (await w.client.get(order, "a", { history: true })).history.at(-1).type === "stepDeferred",
  );
  await until("a poll by the same delivery", () => w.stand.seen.some(({ accepted }) => accepted));
  await first.stop();
  w.stand.seen.length = 0;
  await w.engine();
  await until("a poll", () => w.stand.seen.some(({ accepted }) => accepted));
  await w.client.cancel(order, "a");
  await w.reaches(order, "a", "compensated");
  const told = w.stand.seen.filter(({ accepted }) => accepted).map(({ op, step }) => `${op} ${step}`);
  expect(new Set(told)).toEqual(new Set(["run pay", "settle pay"]));
});
