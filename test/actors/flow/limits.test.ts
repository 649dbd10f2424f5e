import { setTimeout as sleep } from "node:timers/promises";
import { contract, saga } from "skald-sagas";
import { expect, test } from "vitest";
import { z } from "zod";
import { until } from "../../support/index.js";
import { ids, world } from "../world.js";
import { narrow, rated } from "./sagas.js";

const open = { input: z.any(), output: z.any() };
const calling = (name, limit) =>
  saga(name, { version: 1, input: z.any() })
    .retryable("call", contract("provider", { call: { ...open, limit } }).call, () => ({}))
    .returns();

async function twoEngines(w, sagas) {
  const engines = [await w.engine({ sagas }), await w.engine({ sagas })];
  await until("an even share", () => engines.every(({ ready, ownership }) => ready && ownership.owned.size === 1));
  return engines;
}

const runAll = async (w, definition, count) =>
  (await Promise.all(ids(count).map((id) => w.client.run(definition, { id, input: {} })))).map(({ status }) => status);

test("two engines together keep a rate", async () => {
  const w = await world();
  await twoEngines(w, [rated]);
  expect(await runAll(w, rated, 16)).toEqual(Array(16).fill("completed"));
  const times = w.stand.seen.map(({ at }) => at);
  expect(times).toHaveLength(16);
  expect(Math.min(...times.slice(5).map((at, index) => at - times[index]))).toBeGreaterThanOrEqual(1000);
});

test("two engines together keep a concurrency, and use it, also while one of them leaves", async () => {
  const w = await world();
  const [leaving] = await twoEngines(w, [narrow]);
  let [atWork, most] = [0, 0];
  w.stand.script = async (_command, apply) => {
    most = Math.max(most, ++atWork);
    await until("a second call beside the first", () => most > 1);
    await sleep(100);
    atWork--;
    return apply();
  };
  const outcomes = runAll(w, narrow, 20);
  await until("some calls", () => w.stand.seen.length >= 6);
  await leaving.stop();
  expect(await outcomes).toEqual(Array(20).fill("completed"));
  expect(most).toBe(2);
});

test("a call that is never answered holds its place for maxCallTime, and no longer", async () => {
  const w = await world();
  const single = calling("single", { concurrency: 1, maxCallTime: "500ms" });
  await w.engine({ sagas: [single], stepTimeout: "400ms" });
  w.stand.script = (command, apply) => (command.attempt === 1 ? undefined : apply());
  expect(await runAll(w, single, 1)).toEqual(["completed"]);
  expect(w.stand.seen[1].at - w.stand.seen[0].at).toBeGreaterThanOrEqual(500);
});

test("attempts that reach no handler use up no rate", async () => {
  const w = await world();
  const daily = calling("daily", { rate: { calls: 1, per: "1d" } });
  await w.engine({ sagas: [daily] });
  w.stand.script = (command, apply) =>
    command.attempt < 3 ? { outcome: "retry", code: "busy", message: "busy" } : apply();
  expect(await runAll(w, daily, 1)).toEqual(["completed"]);
});

test("a limit that makes no sense is refused, and so are two for one command", async () => {
  expect(() => calling("a", {})).toThrow("needs a rate or a concurrency");
  expect(() => calling("a", { concurrency: 0 })).toThrow("concurrency must be a whole number from 1");
  expect(() => calling("a", { rate: { calls: 5 } })).toThrow("rate.per");
  expect(() => calling("a", { rate: 5 })).toThrow("calls, per");
  const sagas = [calling("a", { concurrency: 1 }), calling("b", undefined)];
  await expect((await world()).engine({ sagas })).rejects.toThrow("provider.call different limits");
});
