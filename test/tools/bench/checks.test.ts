// The benchmark's own checks must be able to fail.
import { expect, test } from "vitest";
import { checkSums } from "../../../tools/bench/databases.js";
import { checkDelay } from "../../../tools/bench/rounds.js";
import { levelling, median } from "../../../tools/bench/support/figures.js";
import { requireLoopbackOnly } from "../../../tools/bench/support/network.js";
import { checkCounts, checkout, countingHandlers, measure } from "../../../tools/bench/workload.js";

test("the counters must match the outcomes exactly", async () => {
  const { counts, ...handlers } = countingHandlers();
  const run = (_id, input) => checkout((name) => handlers[name](input));
  const { outcomes } = await measure(run, { concurrency: 4, count: 25 }, 0);
  expect(outcomes).toEqual({ completed: 23, compensated: 2 });
  checkCounts(counts, 25);
  expect(() => checkCounts(counts, 26)).toThrow("the handlers counted");
  handlers.undoStock();
  expect(() => checkCounts(counts, 25)).toThrow("the handlers counted");
});

test("the databases' sums must match the outcomes exactly", () => {
  const [undoable, final] = [
    { runs: 11, undos: 1, total: 46 },
    { runs: 10, undos: 0, total: 46 },
  ];
  const sums = { order: undoable, stock: undoable, payment: final, shipment: final, confirmation: final };
  checkSums(sums, 11);
  expect(() => checkSums(sums, 12)).toThrow("the databases sum to");
  // One step twice and another never: the count is right, and the total is not.
  expect(() => checkSums({ ...sums, shipment: { ...final, total: 45 } }, 11)).toThrow("the databases sum to");
});

test("a wrong outcome ends the run", async () => {
  const run = async () => ({ status: "completed" });
  await expect(measure(run, { concurrency: 1, count: 10 }, 0)).rejects.toThrow("saga 9 should be compensated");
});

test("Restate is refused where there is any interface but loopback", () => {
  const table = "Inter-|   Receive |  Transmit\n face |bytes    packets|bytes\n    lo:  10  1  10\n";
  requireLoopbackOnly(table);
  expect(() => requireLoopbackOnly(`${table}enp0s31f6:1234567890 1 0\n`)).toThrow("this one has enp0s31f6");
});

test("a delay that no saga met is refused", () => {
  const check = (syncs, p50 = 8) => checkDelay(1, syncs, { sent: 100, latencyMs: { p50 } });
  expect(check({ broker: 600, postgres: 500 })).toEqual({ oneClientSyncsPerSaga: { broker: 6, postgres: 5 } });
  expect(() => check({ broker: 3, postgres: 500 })).toThrow("did not take effect");
  expect(() => check({})).toThrow("did not take effect");
  expect(() => check({ broker: 600 }, 0.5)).toThrow("did not take effect");
});

test("a sawtooth levels off, and steady growth does not", () => {
  const over = (value) => levelling(Array.from({ length: 120 }, (_, index) => value(index))).levelsOff;
  expect([over((index) => index % 25), over((index) => Math.min(index, 30))]).toEqual([true, true]);
  expect([over((index) => index), over((index) => 100 + index + (index % 25))]).toEqual([false, false]);
  expect(levelling([1, 1]).levelsOff).toBeNull();
});

test("the median", () => {
  expect([median([900, 10_000, 80]), median([4, 1, 2, 3])]).toEqual([900, 2.5]);
});
