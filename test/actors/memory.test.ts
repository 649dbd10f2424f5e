import pLimit from "p-limit";
import { saga } from "skald-sagas";
import { expect, test } from "vitest";
import { z } from "zod";
import { replyEnvelope } from "../../src/actors/delivery/replies.js";
import { readJournal } from "../../src/operator/journal.js";
import { budgetFor, memoryBudget } from "../../src/runtime/memory.js";
import { encode } from "../../src/transport/codec.js";
import { ask } from "../../src/transport/wire.js";
import { cleanUp, until } from "../support/index.js";
import { approval, nap, order, shop } from "./sagas.js";
import { awake, down, ids, world } from "./world.js";

const each = (list, action) => pLimit(16).map(list, action);
const mebibyte = 1024 * 1024;
const text = (id, length = 50_000) => id.padEnd(length, ".");
const approve = (w, id, by = id) => w.client.signal(approval, id, { name: "approved", signalId: "1", data: { by } });
const partitionsOf = (engine) => [...engine.ownership.owned.values()].map(({ partition }) => partition);
const storedBytes = (engine) => partitionsOf(engine).reduce((sum, { store }) => sum + store.entries.bytes, 0);

function limitMemory(bytes) {
  const before = { ...memoryBudget };
  Object.assign(memoryBudget, budgetFor(bytes));
  cleanUp(() => void Object.assign(memoryBudget, before));
}

async function startUntilRefused(w, definition, inputOf) {
  const accepted = [];
  for (const id of ids(500)) {
    const refusal = await w.once.start(definition, { id, input: inputOf(id) }).then(
      () => undefined,
      (error) => error,
    );
    if (refusal) return { accepted, refusal };
    accepted.push(id);
  }
  return { accepted };
}

test("two engines accept only what one can hold, and the one that is left finishes it all", async () => {
  limitMemory(4 * mebibyte);
  const w = await world();
  const [first, second] = [await w.engine(), await w.engine()];
  const { accepted, refusal } = await startUntilRefused(w, approval, text);
  expect(refusal).toMatchObject({ code: "busy", message: "the engine's memory is full of live sagas" });
  expect(accepted.length).toBeGreaterThan(5);
  await first.stop();
  await until("the takeover", () => partitionsOf(second).filter(Boolean).length === 2);
  expect(storedBytes(second)).toBeLessThan(memoryBudget.stored + 10_000);
  await each(accepted, (id) => approve(w, id));
  for (const id of accepted) expect((await w.client.outcome(approval, id)).output).toEqual({ by: id });
  expect((await w.client.run(order, { id: "later", input: text("later") })).status).toBe("completed");
});

test("a start reserves memory for all the commands that its saga can have on their way", async () => {
  limitMemory(4 * mebibyte);
  const wide = saga("wide", { version: 1, input: z.any() })
    .sleep("first", "1h")
    .each(
      "items",
      () => ids(200),
      (item) => item.compensable("hold", shop.hold, () => ({})),
      { key: (item) => item, concurrency: 200 },
    )
    .returns();
  const w = await world();
  await w.engine({ sagas: [wide], partitions: 1 });
  const starts = await Promise.allSettled(ids(50).map((id) => w.once.start(wide, { id, input: {} })));
  expect(starts.filter(({ status }) => status === "fulfilled")).toHaveLength(10);
});

test("sagas that replies and signals grow past the budget are finished, undone and read, across a restart", async () => {
  limitMemory(mebibyte);
  const w = await world();
  const first = await w.engine();
  w.stand.script = () => ({ ...down, afterMs: 3_600_000 });
  await each(ids(60), (id) => w.client.start(approval, { id, input: {} }));
  await first.stop();
  w.stand.script = ({ id }, apply) => apply({ outcome: "done", output: { shown: text(id) } });
  const second = await w.engine();
  await until("every reply", () => w.stand.rows.size === 60 && awake(second) === 0);
  expect(storedBytes(second)).toBeLessThan(memoryBudget.stored + 60 * 2000);
  await second.stop();
  const third = await w.engine();
  expect(storedBytes(third)).toBeLessThan(memoryBudget.stored + 60 * 2000);
  await each(ids(60), async (id, index) => {
    await (index % 2 ? approve(w, id, text(id, 20_000)) : w.client.cancel(approval, id));
    const { status, output, exposed } = await w.client.outcome(approval, id);
    expect([status, output?.by]).toEqual(index % 2 ? ["completed", text(id, 20_000)] : ["compensated", undefined]);
    expect(exposed.hold).toBe(text(id));
  });
  await Promise.all(partitionsOf(third).map(({ store }) => store.archive.flush()));
  expect(storedBytes(third)).toBe(0);
  expect(partitionsOf(third).map((each) => [each.sagas.memory.bytes, each.admittedBytes])).toEqual([
    [0, 0],
    [0, 0],
  ]);
});

test("a command whose actor gave way is sent whole, and a caller who waits meanwhile is answered", async () => {
  limitMemory(mebibyte);
  memoryBudget.admitted = Infinity;
  const w = await world();
  const engine = await w.engine({ partitions: 1 });
  const input = (id) => ({ id, at: new Date(5), cents: 10n ** 30n, note: text(id, 20_000) });
  w.stand.script = ({ op }, apply) => (op === "undo" ? down : apply());
  for (const id of ids(10)) await w.client.start(approval, { id, input: input(id) });
  for (const id of ids(10)) await w.client.cancel(approval, id);
  const waited = await ask(w.bus, "skald.get.approval", { id: "s0", waitMs: 300 }, 20_000);
  expect(waited).toMatchObject({ status: "compensating", step: "hold" });
  expect(awake(engine)).toBeLessThan(5);
  w.stand.heal();
  for (const id of ids(10)) {
    expect((await w.client.outcome(approval, id)).status).toBe("compensated");
    const undo = w.stand.seen.findLast((command) => command.id === id);
    expect(undo).toMatchObject({ op: "undo", input: input(id), failure: { code: "cancelled" } });
  }
});

test("a long reply whose sender was dismissed is still the same reply when its turn comes", () => {
  const input = { type: "replied", key: "k", op: "run", reply: { outcome: "done", output: text("long") } };
  const envelope = replyEnvelope(input, encode(input.reply));
  envelope.refused(new Error("the storage is full"));
  expect(envelope.input()).toEqual(input);
});

test("large requests that pile up are busy, and a cancel is still taken", async () => {
  limitMemory(4 * mebibyte);
  const w = await world();
  let open = (_fits) => {};
  const opened = new Promise((resolve) => {
    open = resolve;
  });
  const slow = saga("slow", { version: 1, input: z.any().refine(() => opened) })
    .sleep("nap", "1h")
    .returns();
  await w.engine({ sagas: [slow, nap] });
  await w.client.start(nap, { id: "n", input: "1h" });
  const starts = ids(10).map((id) =>
    w.bus.request("skald.start.slow", Buffer.from(JSON.stringify({ id, input: text(id) })), 20_000),
  );
  expect(JSON.parse(Buffer.from((await starts[9]).data)).error.code).toBe("busy");
  expect((await w.once.cancel(nap, "n")).status).toBe("compensated");
  open(true);
  expect(JSON.parse(Buffer.from((await starts[0]).data)).status).toBe("running");
});

test("an ended saga can be read when its history and what it exposed would not fit in a message", async () => {
  const long = saga("long", { version: 1, input: z.any() })
    .each(
      "items",
      () => ids(1000),
      (item) => item.sleep("a", 1, { when: () => false }).sleep("b", 1, { when: () => false }),
      { key: (item) => text(item, 250) },
    )
    .each(
      "shown",
      () => ids(5),
      (item) => item.compensable("hold", shop.hold, () => ({}), { expose: () => text("", 250_000) }),
      { key: (item) => item },
    )
    .returns(() => "end");
  const w = await world();
  const engine = await w.engine({ sagas: [long], partitions: 1 });
  expect(await w.client.run(long, { id: "l", input: {} })).toMatchObject({ output: "end", omitted: ["exposed"] });
  await partitionsOf(engine)[0].store.archive.flush();
  const { history, omitted } = await w.client.get(long, "l", { history: true });
  expect([history.at(-1).type, omitted]).toEqual(["ended", ["history", "exposed"]]);
  const journal = await readJournal(w.bus, "long", "l");
  expect(journal.engine).toBe(engine.id);
  expect(journal.events.filter(({ type }) => type === "stepSkipped")).toHaveLength(2000);
  expect(journal.events.filter(({ type }) => type === "stepExposed")).toHaveLength(5);
});
