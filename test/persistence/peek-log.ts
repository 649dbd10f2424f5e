import { expect } from "vitest";
import { salvageLog } from "../../src/persistence/log/reader.js";

/** The sagas of a log that must be whole. */
export async function peekLog(bus, partition) {
  const { entries, loss } = await salvageLog(bus, partition);
  expect(loss).toBeUndefined();
  return entries;
}
