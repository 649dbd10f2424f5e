import { expect, test } from "vitest";
import { until } from "../support/index.js";
import { nap, order } from "./sagas.js";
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
  const unsent = ({ message }) => message.includes("its turn to be sent on skald.cmd.shop.hold never came");
  const letter = await until("a letter", async () => (await w.letters()).find(unsent));
  expect(letter).toMatchObject({ cause: "timedOut", next: "compensating" });
  expect(w.stand.ops(letter.id)).not.toContain("run hold");
});
