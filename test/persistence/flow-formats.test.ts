import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { listSchedules } from "../../src/operator/schedules.js";
import { firstTickets, lineOf, readAccounts } from "../../src/persistence/flow.js";
import { ensureFlowStream, readMark, showsLoss } from "../../src/persistence/flow-mark.js";
import { readPauses } from "../../src/persistence/pauses.js";
import { store } from "../../src/transport/jetstream/api.js";
import { world } from "../actors/world.js";

const sample = JSON.parse(readFileSync(new URL("samples/flow-1.json", import.meta.url), "utf8"));

const schedule = JSON.parse(readFileSync(new URL("samples/schedule-1.json", import.meta.url), "utf8"));

const mark = JSON.parse(readFileSync(new URL("samples/flow-mark-1.json", import.meta.url), "utf8"));

test("pauses, permits, schedules, tickets and their mark of format 1 open, and a later format is refused", async () => {
  const { bus, engine } = await world();
  const running = await engine({ partitions: 1 });
  await running.stop();
  await ensureFlowStream(bus, running.context.namespace);
  const ledger = bus.subjects.permits("shop", "pay");
  const readers = [
    async () => (await readPauses(bus)).pauses.get("shop.pay").at(-1),
    async () => (await readAccounts(bus, ledger)).accounts[0].rate,
    () => firstTickets(bus, lineOf({ name: "order", key: "acme" }), 2),
    async () =>
      (await listSchedules(bus)).map(({ state, started, skipped }) => [state, started[0].id, skipped[0].text]),
    async () => showsLoss(bus, await readMark(bus)),
  ];
  const storeAll = (changes) =>
    Promise.all(
      Object.entries({ ...sample, "skald.catalog.schedule.nightly": schedule, "skald.catalog.flow": mark }).map(
        ([subject, body]) => store(bus, subject, Buffer.from(JSON.stringify({ ...body, ...changes }))),
      ),
    );
  await storeAll({});
  expect(await Promise.all(readers.map((read) => read()))).toEqual([
    { from: 3000, by: "ops", reason: "an incident" },
    [[4000, 2]],
    [{ saga: "order", id: "o-1", runId: "run1", startedAt: 1000 }],
    [["paused", "nightly@2026-01-04T01:30:00Z", expect.stringMatching(/^3 ticks from 2026-01-01T01:30:00Z to /)]],
    true,
  ]);
  await storeAll({ format: 2 });
  for (const read of readers) await expect(read()).rejects.toThrow("has format 2");
});
