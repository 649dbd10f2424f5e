import { expect, test } from "vitest";
import { readJournal } from "../../src/operator/journal.js";
import { mendedFrom, mendedWords } from "../../src/operator/mended.js";
import { ask } from "../../src/transport/wire.js";
import { until } from "../support/index.js";
import { approval, order } from "./sagas.js";
import { world } from "./world.js";

const hopeless = { outcome: "retry", message: "down", final: true };
const requests = async ({ bus }, saga, id) =>
  (await readJournal(bus, saga, id)).events.filter(({ type }) => type === "intervened");

test("a cancel says what it did, is journaled even if that is nothing, and is repeated in vain", async () => {
  const w = await world();
  await w.engine();
  w.stand.script = ({ step }, apply) => (step === "pay" ? hopeless : apply());
  await w.client.run(order, { id: "a", input: {} });
  const first = await w.client.cancel(order, "a", { requestId: "first" });
  expect(mendedWords("cancel", mendedFrom(first))).toMatch(/^still settling.*pay may have taken effect/);
  await w.reaches(order, "a", "stuck");
  const second = await w.client.cancel(order, "a", { by: "ops", requestId: "second" });
  expect(mendedWords("cancel", mendedFrom(second))).toMatch(/^not cancelled: the outcome of pay is unknown/);
  expect(await requests(w, "order", "a")).toMatchObject([{ result: "settling" }, { by: "ops", result: "unaffected" }]);

  for (let count = 0; count < 40; count++) expect((await w.client.cancel(order, "a")).receipt).toEqual(second.receipt);
  expect(await requests(w, "order", "a")).toHaveLength(33);

  w.stand.heal();
  await w.client.resolve(order, "a", { verdict: "done", output: { paid: true } });
  await w.reaches(order, "a", "completed");
  const repeat = await w.client.cancel(order, "a", { requestId: "first" });
  expect(repeat).toMatchObject({ status: "completed", receipt: first.receipt });
  expect(mendedWords("cancel", mendedFrom(repeat))).toMatch(/^not cancelled: .*completed/);
  await expect(w.client.cancel(order, "a")).rejects.toMatchObject({ code: "tooLate" });

  await w.client.run(approval, { id: "b", input: {}, until: "hold" });
  await w.client.signal(approval, "b", { name: "approved", signalId: 1, data: { by: "x" }, by: "ops" });
  expect(await requests(w, "approval", "b")).toMatchObject([{ action: "signal", step: "approved", by: "ops" }]);
});

test("a repeat gets the first receipt: at once, when stuck again, after a takeover and after the end", async () => {
  const w = await world();
  const engine = await w.engine();
  w.stand.script = ({ step }, apply) => (step === "hold" ? apply() : hopeless);
  await w.client.run(order, { id: "a", input: {} });
  const retry = () => w.client.retry(order, "a", { requestId: "r" });
  // The schema changes it, so the journal has another value than a repeat sends.
  const output = { paid: true, stripped: 1 };
  const resolve = (verdict) => w.client.resolve(order, "a", { verdict, output, requestId: "v" });
  const [first, twin] = await Promise.all([retry(), retry()]);
  expect([first.receipt.result, twin.receipt]).toEqual(["applied", first.receipt]);
  await w.reaches(order, "a", "stuck");
  await expect(w.client.resolve(order, "a", { verdict: "failed", undoing: true })).rejects.toThrow("not being undone");
  await resolve("done");
  await until("ship to be stuck", async () => (await w.client.outcome(order, "a")).step === "ship");

  await engine.stop();
  await w.engine();
  expect(await resolve("done")).toMatchObject({ status: "stuck", step: "ship", receipt: { result: "applied" } });
  await expect(resolve("failed")).rejects.toMatchObject({ code: "conflict" });
  const reused = (more) => w.client.resolve(order, "a", { verdict: "done", requestId: "v", ...more });
  await expect(reused({ output: { paid: false, stripped: 1 } })).rejects.toThrow("a resolve with another output");
  await expect(reused({})).rejects.toThrow("a resolve with another output");
  await expect(reused({ output, undoing: true })).rejects.toThrow("a resolve of the run of pay");
  await expect(w.client.cancel(order, "a", { requestId: "r" })).rejects.toMatchObject({ code: "conflict" });
  w.stand.heal();
  await w.client.retry(order, "a");
  await w.reaches(order, "a", "completed");
  expect(await retry()).toMatchObject({ status: "completed", receipt: first.receipt });
  expect(await resolve("done")).toMatchObject({ status: "completed", receipt: { result: "applied" } });
  await expect(reused({ output: { paid: false } })).rejects.toMatchObject({ code: "conflict" });
  expect((await requests(w, "order", "a")).map(({ action }) => action)).toEqual(["retry", "resolve", "retry"]);
});

test("a cancel that waits for the end keeps its receipt through a handover", async () => {
  const w = await world();
  const engine = await w.engine({ partitions: 1 });
  await w.client.run(approval, { id: "a", input: {}, until: "hold" });
  w.stand.script = () => undefined;
  const cancelled = ask(w.bus, "skald.cancel.approval", { id: "a", waitMs: 20_000 }, 25_000);
  await w.reaches(approval, "a", "compensating");
  w.stand.heal();
  await engine.ownership.owned.get(0).handOver();
  expect(await cancelled).toMatchObject({ status: "compensated", receipt: { result: expect.any(String) } });
});
