import { describe, expect, test } from "vitest";
import { devExample, stageExample } from "../../test/support/example.js";
import open from "./app.js";
import { trip } from "./saga.js";

const to = (city, more = {}) => ({ id: city, input: { traveller: "t1", city, car: true, ...more } });
const approval = { name: "approval", signalId: "mail-1", data: { by: "finance" } };

async function stage() {
  const world = await stageExample("trip", open);
  const booked = () => ["airline", "hotels", "cars"].map((name) => world.rows(name, "SELECT id FROM bookings").length);
  return { ...world, booked, charged: () => world.rows("agency", "SELECT cents FROM charges").flat() };
}

describe("trip", () => {
  test("books flight, hotel and car once each, with the engine killed in the check, the group and the pivot", async () => {
    const { client, crashAt, booked, charged } = await stage();
    crashAt("run visa", "run hotel", "run payment");
    expect((await client.run(trip, to("Lisbon"))).output).toEqual({ cents: 60_000, hasCar: true, approvedBy: null });
    expect([booked(), charged()]).toEqual([[1, 1, 1], [60_000]]);
  });

  test("the branches run side by side, and all that landed are undone when one fails, also across a kill", async () => {
    const { client, crashAt, stop, start, booked, charged } = await stage();
    await stop("hotels");
    const handle = await client.start(trip, to("Oslo"));
    await expect.poll(booked, { timeout: 60_000 }).toEqual([1, 0, 1]);
    crashAt("undo flight");
    await start("hotels");
    expect(await handle.outcome()).toMatchObject({
      status: "compensated",
      failure: { step: "hotel", code: "soldOut" },
    });
    expect([booked(), charged()]).toEqual([[0, 0, 0], []]);
  });

  test("a car that is sold out or not wanted does not stop the trip, and is never undone", async () => {
    const { client, crashAt, sent, booked } = await stage();
    crashAt("run car", "undo hotel");
    expect((await client.run(trip, to("Venice"))).output).toMatchObject({ cents: 60_000, hasCar: false });
    const declined = await client.run(trip, to("Lisbon", { traveller: "broke", car: false }));
    expect(declined.failure).toMatchObject({ step: "payment", code: "declined" });
    expect(sent).not.toContain("undo car");
    expect(booked()).toEqual([1, 1, 0]);
  });

  test("a failed check books nothing and undoes nothing", async () => {
    const { client, sent } = await stage();
    expect((await client.run(trip, to("Atlantis"))).failure).toMatchObject({ step: "visa", code: "noVisa" });
    expect(sent).toEqual(["run visa"]);
  });

  test("a dear trip waits for its approval across a kill", async () => {
    const { client, crash, reach, charged } = await stage();
    const handle = await client.start(trip, to("Tokyo"));
    await reach(trip, "Tokyo", "approval");
    await crash({ downFor: "10m" });
    expect(charged()).toEqual([]);
    await client.signal(trip, "Tokyo", approval);
    expect((await handle.outcome()).output).toMatchObject({ cents: 200_000, approvedBy: "finance" });
    expect((await client.signal(trip, "Tokyo", approval)).status).toBe("completed");
  });

  test("an early approval is kept across a kill, and a second one conflicts", async () => {
    const { client, crash, stop, start } = await stage();
    await stop("agency");
    const handle = await client.start(trip, to("Tokyo"));
    await client.signal(trip, "Tokyo", approval);
    await crash();
    await expect(client.signal(trip, "Tokyo", { ...approval, signalId: 2 })).rejects.toMatchObject({
      code: "conflict",
    });
    await start("agency");
    expect((await handle.outcome()).output.approvedBy).toBe("finance");
  });

  test("without an approval in time the bookings are undone, and the approval is too late", async () => {
    const { client, crash, reach, booked } = await stage();
    const handle = await client.start(trip, to("Tokyo"));
    await reach(trip, "Tokyo", "approval");
    await crash({ downFor: "21m" });
    expect((await handle.outcome()).failure).toEqual({ step: "approval", code: "timedOut" });
    expect(booked()).toEqual([0, 0, 0]);
    await expect(client.signal(trip, "Tokyo", approval)).rejects.toMatchObject({ code: "tooLate" });
  });

  test("the deadline ends a trip whose steps are each in time", async () => {
    const { client, crash, reach, stop, start, booked } = await stage();
    await stop("agency");
    const handle = await client.start(trip, to("Tokyo"));
    await crash({ downFor: "15m", meanwhile: () => start("agency") });
    await reach(trip, "Tokyo", "approval");
    await crash({ downFor: "16m" });
    expect((await handle.outcome()).failure).toEqual({ step: "approval", code: "timedOut" });
    expect(booked()).toEqual([0, 0, 0]);
  });

  test("the deadline does not undo a trip that is paid", async () => {
    const { client, crashAt, booked } = await stage();
    crashAt({ at: "run itinerary", downFor: "1h" });
    const { status, startedAt, endedAt } = await client.run(trip, to("Lisbon"));
    expect([status, endedAt - startedAt > 3_600_000, booked()]).toEqual(["completed", true, [1, 1, 1]]);
  });

  test("it runs under skald dev", async () => {
    const { run } = await devExample("trip");
    const answer = await run("start", "trip", "--wait", "--input", JSON.stringify(to("Lisbon").input));
    expect(answer.status).toBe("completed");
  });
});
