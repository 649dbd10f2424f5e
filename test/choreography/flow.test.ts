import { expect, test } from "vitest";
import { attemptsWithin, eventPauseMs } from "../../src/choreography/event-type.js";
import { graphOf } from "../../src/choreography/flow.js";

const flow = (participant, ...reactions) => ({
  participant,
  reactions: reactions.map((reaction) => ({ publishes: [], starts: [], ...reaction })),
});

test("two services that hear each other are no cycle unless an event leads back to itself", () => {
  const flows = [
    flow("a", { publishes: ["X"] }, { on: "Y", publishes: ["Z"] }),
    flow("b", { on: "X", publishes: ["Y"] }),
  ];
  expect(graphOf(flows).cycles).toEqual([]);
  expect(graphOf([...flows, flow("c", { on: "Z", publishes: ["X"] })]).cycles).toEqual([
    ["X", "b on X", "Y", "a on Y", "Z", "c on Z"],
  ]);
});

test("a cycle is found through a saga's command, and through its end", () => {
  const starts = [{ saga: "s", commands: ["b.take", "b.quiet"] }];
  const byCommand = [flow("a", { on: "X", starts }), flow("b", { command: "take", publishes: ["X"] })];
  expect(graphOf(byCommand).cycles).toEqual([["a on X", "saga s", "b.take itself", "X"]]);
  expect(graphOf([flow("a", { on: "ended.s", starts })]).cycles).toEqual([["a on ended.s", "saga s", "ended.s"]]);
});

test.each([0, 1, 100, 101, 102_300, 102_301, 3_600_000])("the attempts for %i ms just fill that time", (forMs) => {
  const pauses = Array.from({ length: attemptsWithin(forMs) - 1 }, (_, index) => eventPauseMs(index + 1));
  const sum = (list) => list.reduce((a, b) => a + b, 0);
  expect(sum(pauses)).toBeGreaterThanOrEqual(forMs);
  expect(sum(pauses.slice(0, -1))).toBeLessThan(Math.max(forMs, 1));
});
