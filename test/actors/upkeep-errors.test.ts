import { expect, test, vi } from "vitest";
import { requireNoOlderEngine } from "../../src/actors/deploy-checks.js";
import { archiveEnded } from "../../src/actors/saga/archive-ended.js";
import { provision } from "../../src/persistence/provision.js";
import * as schedules from "../../src/persistence/schedules.js";
import { cleanUp, startBroker, until } from "../support/index.js";
import { open } from "./world.js";

test("a schedule's saga is archived though clearing its claim first ended in an error that is not an outage", async () => {
  const lines = [];
  const bus = await open((await startBroker()).url, lines);
  await provision(bus, { partitions: 1 });
  const clearing = vi.spyOn(schedules, "recordStarted").mockRejectedValueOnce(new Error("refused"));
  cleanUp(() => clearing.mockRestore());
  const entry = { key: "report/daily@1", ref: "daily" };
  const archive = { add: vi.fn() };
  const log = { signal: new AbortController().signal };
  archiveEnded(bus, { archive, entries: new Map([[entry.key, entry]]), log }, entry);
  await until("the saga to be archived", () => archive.add.mock.calls.length === 1);
  expect(lines.filter(({ level }) => level >= 50)).toMatchObject([{ id: "daily@1", error: "refused" }]);
});

test("a look for older engines that fails leaves no subscription", async () => {
  const bus = await open((await startBroker()).url);
  const unsubscribe = vi.fn();
  vi.spyOn(bus, "subscribe").mockReturnValueOnce({ unsubscribe });
  vi.spyOn(bus, "flush").mockRejectedValueOnce(new Error("cut off"));
  await expect(requireNoOlderEngine(bus)).rejects.toThrow("cut off");
  expect(unsubscribe).toHaveBeenCalled();
});
