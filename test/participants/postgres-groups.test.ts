import { setImmediate as nextTurn } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { Job } from "../../src/participants/stores/job.js";
import { PostgresGroups } from "../../src/participants/stores/postgres-groups.js";
import { cleanUp } from "../support/index.js";

test.each([
  ["gathers behind a lone job that has just begun", 0, ["first"]],
  ["does not wait for one that has long been at work", 5000, ["first", "second"]],
])("a job %s", async (_, laterMs, expected) => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "performance"] });
  cleanUp(() => vi.useRealTimers());
  const begun = [];
  const groups = new PostgresGroups({ alone: ({ sharing }) => new Promise(() => begun.push(sharing.key)) });
  for (const key of ["first", "second"]) {
    groups.add(new Job(() => {}, { kind: "work", key }));
    await nextTurn();
    if (key === "first") vi.advanceTimersByTime(laterMs);
  }
  expect(begun).toEqual(expected);
});
