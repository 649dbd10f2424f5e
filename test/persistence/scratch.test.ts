import { setImmediate as nextTurn } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { expect, test, vi } from "vitest";

// Another file may have opened this worker's scratch file already.
vi.resetModules();
const { StoredSaga } = await import("../../src/persistence/log/records.js");
const { Spill, scratchTrouble } = await import("../../src/persistence/scratch.js");

test("a journal stays in memory while the scratch file cannot be written, and moves once it can", async () => {
  const entry = new StoredSaga("order/1", "order.1.x", 0, undefined);
  const warn = vi.spyOn(process, "emitWarning").mockImplementation(() => {});
  entry.append(Buffer.alloc(1000, 0xfe));
  vi.stubEnv("TMPDIR", `${import.meta.filename}/no-folder`);
  entry.spill();
  vi.unstubAllEnvs();
  expect([entry.residentBytes, warn.mock.calls.length]).toEqual([1000, 1]);
  expect(scratchTrouble()).toContain("no-folder cannot be written");
  const later = vi.spyOn(performance, "now").mockReturnValue(performance.now() + 6000);
  entry.spill();
  later.mockRestore();
  entry.append(Buffer.from([1]));
  expect([entry.residentBytes, entry.journal, scratchTrouble()]).toEqual([1, `${"\xfe".repeat(1000)}\x01`, undefined]);
});

test("bytes that are still held are never overwritten when others' room is used again", async () => {
  setFlagsFromString("--expose-gc");
  const collect = runInNewContext("gc");
  const kept = [];
  for (let round = 0; round < 5; round++) {
    for (let index = 0; index < 100; index++) {
      const spill = new Spill();
      const parts = [256, 257, 1024 + index].map((length) => `${round} ${index} `.padEnd(length, "\xff"));
      for (const part of parts) spill.append(part);
      if (index % 3 === 0) kept.push([spill, parts.join("")]);
    }
    collect();
    await nextTurn();
  }
  for (const [spill, text] of kept) expect(spill.read()).toBe(text);
});
