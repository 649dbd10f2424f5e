import { expect, test } from "@jest/globals";
import { connect, createClient, SkaldError, startEngine, startMonitor, startParticipants } from "skald-sagas";
import { contract } from "skald-sagas/contract";
import { defineCheck, explore, scenario } from "skald-sagas/testing";
import { booking, cashier } from "./booking.js";
// check-package.sh writes this file, which imports every subpath.
import "./entries.js";

test("the entry points share their classes", () => {
  expect(() => contract("not a name", {})).toThrow(SkaldError);
});

test("a scenario plays", async () => {
  await scenario(booking, { input: { seats: 2 } })
    .expectRun("payment")
    .done({ cents: 5 })
    .expectCompleted({ cents: 5 });
});

test("a check explores", async () => {
  const setUp = () => ({ participants: [cashier(() => 5)], invariants() {} });
  const report = await explore(defineCheck({ saga: booking, cases: { two: { input: { seats: 2 } } }, setUp }), {
    faults: 1,
    samples: 0,
  });
  expect(report.schedules).toBeGreaterThan(1);
});

test("sagas complete and compensate on a real broker", async () => {
  const bus = await connect({ server: process.env.NATS_URL, namespace: `jest${process.pid}` });
  const monitor = await startMonitor();
  const serving = await startParticipants(bus, [cashier((seats) => 100 * seats)], { monitor });
  const engine = await startEngine(bus, { sagas: [booking], partitions: 1, monitor });
  try {
    const client = createClient(bus);
    expect((await client.run(booking, { id: 1, input: { seats: 2 } })).output).toEqual({ cents: 200 });
    expect((await client.run(booking, { id: 2, input: { seats: 6 } })).failure?.code).toBe("declined");
    await expect(client.get(booking, 3)).rejects.toBeInstanceOf(SkaldError);
    expect(await monitor.metrics()).toContain("skald_");
  } finally {
    await engine.stop();
    await serving.stop();
    await bus.close();
  }
}, 60_000);
