import { saga } from "skald-sagas";
import { afterEach, expect, test, vi } from "vitest";
import { z } from "zod";
import { readJournal } from "../../src/operator/journal.js";
import { until } from "../support/index.js";
import { world } from "./world.js";

const hourMs = 3_600_000;
const realNow = Date.now;
const setClock = (offsetMs) => vi.spyOn(Date, "now").mockImplementation(() => realNow() + offsetMs);
afterEach(() => vi.restoreAllMocks());

const waiting = saga("waiting", { version: 1, input: z.any() }).waitFor("ok", z.any(), { timeout: "10h" }).returns();

test("a wait that fell due while no engine ran gets back the hours that it lost, and keeps them", async () => {
  const w = await world({ timings: { markServedEveryMs: 50 } });
  const open = () => w.engine({ sagas: [waiting], partitions: 1 });
  const first = await open();
  for (const id of ["signalled", "silent"]) await w.client.start(waiting, { id, input: {} });
  setClock(7 * hourMs);
  const { log } = first.ownership.owned.get(0).store;
  await until("a note in the log", () => log.checkpoint.servedAt > realNow() + 6 * hourMs);
  await first.stop();
  setClock(24 * hourMs);
  const second = await open();
  const extended = async (id) =>
    (await w.client.get(waiting, id, { history: true })).history.at(-1).type === "stepExtended";
  await until("both to be extended", async () => (await extended("signalled")) && extended("silent"));
  await second.stop();
  await open();
  setClock(26.9 * hourMs);
  expect((await w.client.outcome(waiting, "signalled", { wait: "3500ms" })).status).toBe("running");
  expect((await w.client.signal(waiting, "signalled", { name: "ok", signalId: "1" })).status).toBe("completed");
  setClock(27.1 * hourMs);
  expect((await w.client.outcome(waiting, "silent")).failure).toEqual({ step: "ok", code: "timedOut" });
});

test("a wait that is not due yet keeps what an outage owes it through a handover", async () => {
  const w = await world({ timings: { markServedEveryMs: 50 } });
  const serveAt = async (hours, then) => {
    setClock(hours * hourMs);
    const engine = await w.engine({ sagas: [waiting], partitions: 1 });
    await then?.();
    const { log } = engine.ownership.owned.get(0).store;
    await until("a note in the log", () => log.checkpoint.servedAt > realNow() + (hours - 0.1) * hourMs);
    await engine.stop();
  };
  await serveAt(0, () => w.client.start(waiting, { id: "a", input: {} }));
  await serveAt(9);
  await serveAt(9);
  setClock(10.5 * hourMs);
  await w.engine({ sagas: [waiting], partitions: 1 });
  const { limitMs } = await until("the wait's time to be up", async () => {
    const { events } = await readJournal(w.bus, "waiting", "a");
    return events.find(({ type }) => type === "stepExtended" || type === "ended");
  });
  expect(limitMs / hourMs).toBeCloseTo(18, 1);
});
