import { saga } from "skald-sagas";
import { expect, test } from "vitest";
import { z } from "zod";
import { readNamespace } from "../../src/persistence/namespace.js";
import { world } from "./world.js";

const head = (name, version) => saga(name, { version, input: z.any() }).waitFor("go", z.any(), { timeout: "30d" });
const original = head("order", 1).returns();
const edited = (version) => head("order", version).sleep("added", 1).returns();
const invoice = head("invoice", 1).returns();

test.each([
  ["steps changed under the same version", edited(1), "the steps of saga order have changed under version 1"],
  ["a second application", invoice, "belongs to another application"],
])("%s is refused while an engine or a live saga has the earlier sagas", async (_, wrong, words) => {
  const w = await world();
  const first = await w.engine({ sagas: [original] });
  await expect(w.engine({ sagas: [wrong], retention: "1s", shortenRetention: true })).rejects.toThrow(words);
  expect((await readNamespace(w.bus)).retentionMs).toBe(7 * 24 * 3_600_000);
  await w.client.start(original, { id: "a", input: {} });
  await first.stop();
  await expect(w.engine({ sagas: [wrong] })).rejects.toThrow(words);

  const corrected = await w.engine({ sagas: [original, edited(2), invoice] });
  await w.client.signal(original, "a", { name: "go", signalId: "1", data: {} });
  await w.reaches(original, "a", "completed");
  expect(await w.letters()).toEqual([]);
  await corrected.stop();
  // Nothing is left that it could harm.
  await w.engine({ sagas: [wrong] });
});

test("of two applications that start at once, one is refused", async () => {
  const w = await world();
  const results = await Promise.allSettled([original, invoice].map((each) => w.engine({ sagas: [each] })));
  expect(results.map(({ status }) => status).sort()).toEqual(["fulfilled", "rejected"]);
});

test("steps that changed under a version are refused after a rollback from that version too", async () => {
  const w = await world();
  const first = await w.engine({ sagas: [original, edited(2)] });
  await w.client.start(edited(2), { id: "a", input: {} });
  await first.stop();
  await (await w.engine({ sagas: [original] })).stop();
  const changed = head("order", 2).returns();
  await expect(w.engine({ sagas: [original, changed] })).rejects.toThrow("have changed under version 2");
});
