import { expect, test } from "vitest";
import { encode } from "../../src/transport/codec.js";
import { until } from "../support/index.js";
import { approval, nap, order } from "./sagas.js";
import { ids, world } from "./world.js";

test("undos that hang leave slots for the same participant's runs, and refuse no saga that cannot need them", async () => {
  const w = await world();
  w.stand.script = ({ op, id, step }, apply) => {
    if (op === "undo") return;
    return step === "pay" && id.startsWith("hung") ? apply({ outcome: "rejected", code: "declined" }) : apply();
  };
  const engine = await w.engine({ maxInFlight: 4 });
  const slots = () => engine.context.sendQueues.byParticipant.get("shop");
  for (const id of ids(10, "hung")) await w.client.start(order, { id, input: {} });
  await until("the undos to queue", () => slots().queued === 7);
  expect((await w.client.run(order, { id: "healthy", input: {}, wait: "8s" })).status).toBe("completed");
  const start = (id) => w.once.start(order, { id, input: {} }).catch((error) => error);
  let count = 10;
  await until("a refusal", async () => (await start(`hung${count++}`)).code === "busy");
  expect((await w.once.run(nap, { id: "other", input: 1 })).status).toBe("completed");
});

test("a step that never gets its turn times out, and says so", async () => {
  const w = await world();
  w.stand.script = () => undefined;
  await w.engine({ maxInFlight: 1, stepTimeout: "400ms" });
  await Promise.all(ids(12).map((id) => w.client.start(order, { id, input: {} })));
  const unsent = ({ reasonCode }) => reasonCode === "queued";
  const letter = await until("a letter", async () => (await w.letters()).find(unsent));
  expect(letter).toMatchObject({ cause: "timedOut", next: "compensating" });
  expect(w.stand.ops(letter.id)).not.toContain("run hold");
});

test("callers who wait and go away keep out no start, signal, cancel or outcome", async () => {
  const w = await world();
  await w.engine();
  for (const id of ["watched", "signalled", "cancelled"]) await w.client.start(approval, { id, input: {} });
  for (let padding = 2 ** 19; padding >= 1; padding /= 8) {
    const wait = encode({ id: "watched", waitMs: 3_600_000, padding: "x".repeat(padding) });
    for (let count = 0; count < (padding === 2 ** 19 ? 130 : 16); count++) {
      w.bus.publish("skald.get.approval", wait, w.bus.newInbox());
      if (count % 16 === 0) await w.client.get(approval, "watched");
    }
  }
  const { data } = await w.bus.request("skald.get.approval", encode({ id: "watched", waitMs: 1000 }, "json"), 9000);
  expect(JSON.parse(Buffer.from(data).toString()).error).toMatchObject({ code: "busy" });
  expect((await w.once.run(order, { id: "new", input: {} })).status).toBe("completed");
  await w.once.signal(approval, "signalled", { name: "approved", signalId: "1", data: { by: "x" } });
  await w.once.cancel(approval, "cancelled");
  expect((await w.once.outcome(approval, "signalled")).status).toBe("completed");
  expect((await w.once.outcome(approval, "cancelled")).status).toBe("compensated");
});
