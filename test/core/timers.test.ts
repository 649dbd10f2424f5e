import { describe, expect, test } from "vitest";
import { z } from "zod";
import { replay } from "../../src/core/evolve.js";
import { turnsIn } from "../../src/core/key-queue.js";
import { deadlinePausedMs, noPauses, pausedMs, withPause, withResume } from "../../src/core/pauses.js";
import { stillOwed } from "../../src/core/timers.js";
import { scenario } from "../../src/testing/index.js";
import { begin, play } from "./shop.js";

const pausesOf = (targets) =>
  new Map(Object.entries(targets).map(([target, spans]) => [target, spans.map(([from, to]) => ({ from, to }))]));

test.each([
  ["a pause of something else", { other: [[110]] }, 0],
  ["a pause before it", { order: [[0, 100]] }, 0],
  ["a pause after its time", { order: [[200, 300]] }, 0],
  ["a pause that it began in", { order: [[50, 130]] }, 30],
  ["a pause of its command that goes on", { "shop.hold": [[150]] }, Infinity],
  ["pauses that overlap", { order: [[110, 150]], "shop.hold": [[120, 170]] }, 60],
  ["a pause in the time that an earlier one gave", { order: [[110, 210]], "shop.hold": [[290, 400]] }, 210],
])("an op from 100 to 200 with %s", (_, targets, stoodMs) => {
  const task = { kind: "compensable", command: "shop.hold", since: 100, limitMs: 100 };
  expect(pausedMs(pausesOf(targets), "order", task)).toBe(stoodMs);
  expect(pausedMs(pausesOf(targets), "order", { ...task, kind: "sleep" })).toBe(0);
});

test.each([
  [{ "shop.hold": [[5]] }, 25],
  [{ "shop.hold": [[40, 90]] }, 0],
  [{ "shop.pay": [[0, 50]] }, 20],
  [{ "shop.pay": [[60]] }, Infinity],
  [{ "shop.hold": [[20, 90]], order: [[25, 35]] }, 15],
])("a deadline stands still only while a step waits on the pauses %j", (targets, stoodMs) => {
  const tasks = [
    { command: "shop.hold", phase: "done", startedAt: 0, since: 30 },
    { command: "shop.pay", phase: "running", startedAt: 30, since: 30 },
  ];
  expect(deadlinePausedMs(pausesOf(targets), { saga: "order", startedAt: 0, tasks }, 100)).toBe(stoodMs);
});

test.each([
  ["before", [10, 40], 30],
  ["into", [40, 300], 10],
  ["within", [100, 300], 0],
  ["all through", [40, 1060], 20],
  ["after", [1060, 1070], 10],
])("a wait and a deadline count a pause %s a halt once", (_, span, stoodMs) => {
  const state = replay("order", "o", [
    { type: "started", at: 0, runId: "r", input: {}, limitMs: 100 },
    { type: "stepStarted", at: 0, step: "ok", kind: "wait", limitMs: 100 },
    { type: "halted", at: 50, step: "ok", cause: "definition", message: "gone" },
    { type: "resumed", at: 1050 },
  ]);
  const pauses = pausesOf({ order: [span] });
  expect(pausedMs(pauses, "order", state.tasks[0])).toBe(stoodMs);
  expect(deadlinePausedMs(pauses, state, state.deadlineAt)).toBe(stoodMs);
});

test.each([
  [[2, 2, 2], 2],
  [[1, 3, 3], 1],
  [[3, 1, 3], 1],
  [[3, 2, 3], 2],
  [[undefined, 2, 3], 2],
])("of a line whose sagas allow %j at once, %i run", (limits, turns) => {
  expect(turnsIn(limits.map((concurrency) => ({ concurrency })))).toBe(turns);
});

test("many short outages do not push out a long one, and one that is paid off is forgotten", () => {
  const long = { from: 10_000, to: 90_000 };
  const short = Array.from({ length: 50 }, (_, index) => ({ from: 99_000 + index, to: 99_001 + index }));
  expect(stillOwed([{ from: 0, to: 5000 }, long], 100_000)).toEqual([long]);
  expect(stillOwed([long, ...short], 100_000)).toEqual([long, ...short.slice(-15).reverse()]);
});

test("the history of pauses stays short, and forgets no paused time", () => {
  let pauses = noPauses;
  for (let from = 0; from < 3000; from += 10)
    pauses = withResume(withPause(pauses, "order", { from }), "order", from + 4);
  expect(pauses.get("order")).toHaveLength(100);
  expect(pausedMs(pauses, "order", { kind: "wait", since: 0, limitMs: 5000 })).toBeGreaterThanOrEqual(300 * 4);
});

describe("a wait of 10 minutes", () => {
  const waiting = begin().waitFor("ok", z.any(), { timeout: "10m", optional: true }).returns();

  test.each([
    ["falls due in an outage", "7m", "1h", 180_000],
    ["falls due soon after one", "4m", "5m", 300_000],
    ["has more left than it lost", "1m", "2m", 420_000],
    ["lost a moment", 599_900, "1h", 2000],
  ])("that %s stays open for as long as it must, and no longer", async (_, before, downFor, openMs) => {
    const { history } = await play(waiting)
      .advance(before)
      .restart({ downFor })
      .advance(openMs - 1)
      .expectWaiting("ok")
      .advance(1)
      .expectCompleted();
    expect((await scenario.fromHistory(waiting, history)).answer.status).toBe("completed");
  });
});
