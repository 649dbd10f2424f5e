import { vi } from "vitest";
import { Archive } from "../../src/persistence/archive/archive.js";
import { until } from "../support/index.js";

/** Runs these sagas of one partition, and has them archived on one page however far apart they end. */
export async function onOnePage(...runs) {
  const ended = [];
  const add = vi.spyOn(Archive.prototype, "add").mockImplementation(function (entry) {
    ended.push(() => this.add(entry));
  });
  try {
    await Promise.all(runs.map((run) => run()));
    await until("their ends", () => ended.length >= runs.length);
  } finally {
    add.mockRestore();
  }
  for (const archive of ended) archive();
}
