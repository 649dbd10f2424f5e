import { expect, test, vi } from "vitest";
import { newRunId } from "../../src/actors/saga/run-id.js";
import { cleanUp } from "../support/index.js";

test("run ids differ, leave a key its length, and sort by the time at which they were made", () => {
  const clock = vi.spyOn(Date, "now");
  cleanUp(() => clock.mockRestore());
  const idAt = (ms) => clock.mockReturnValue(ms) && newRunId();
  const ids = Array.from({ length: 5000 }, (_, index) => idAt(index * 16));
  expect(ids.toSorted()).toEqual(ids);
  expect(ids.filter((id) => !/^[\w-]{16}$/.test(id))).toEqual([]);
  expect(new Set(Array.from({ length: 5000 }, () => idAt(0))).size).toBe(5000);
});
