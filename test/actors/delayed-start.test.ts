import { memory, saga, startParticipants, subscriber } from "skald-sagas";
import { expect, test } from "vitest";
import { z } from "zod";
import { explain } from "../../src/operator/explain.js";
import { readJournal } from "../../src/operator/journal.js";
import { cleanUp, until } from "../support/index.js";
import { shop } from "./sagas.js";
import { passTime, world } from "./world.js";

const job = saga("job", { version: 1, input: z.any(), deadline: "1m", queue: { key: ({ input }) => input.key } })
  .compensable("hold", shop.hold, () => ({}))
  .returns();
const input = { key: "k" };

test("a delayed saga is accepted at once, and its deadline and its key count from when it is due", async () => {
  const w = await world();
  const engine = await w.engine({ sagas: [job], partitions: 1 });
  const ask = async (body) =>
    JSON.parse((await w.bus.nats.request("skald.start.job", JSON.stringify(body), { timeout: 10_000 })).string());
  const { started } = await w.client.start(job, { id: "later", input, delay: "1h" });
  expect(started).toMatchObject({ status: "running", step: "(start)", startAt: started.startedAt + 3_600_000 });
  expect(await ask({ id: "later", input, delay: "60m" })).toMatchObject({ created: false, startAt: started.startAt });
  expect((await ask({ id: "later", input })).error).toMatchObject({ code: "conflict" });
  expect((await ask({ id: "x", input, startAt: "2030-01-01T09:00" })).error.message).toContain("a zone");
  expect((await ask({ id: "x", input, startAt: "2030-01-01T09:00Z", delay: 1 })).error.message).toContain("not both");
  expect((await ask({ id: "x", input: {}, delay: "1h" })).error.message).toContain("cannot be queued");
  expect((await w.client.run(job, { id: "past", input, startAt: new Date(0) })).status).toBe("completed");

  await ask({ id: "far", input, startAt: "2999-01-01T01:00:00+01:00" });
  const shown = await explain(w.bus, await readJournal(w.bus, "job", "far"));
  expect([shown.headline, shown.deadlineAt]).toEqual([expect.stringContaining("at 2999-01-01T00:00:00Z"), undefined]);

  const shopkeeper = subscriber("shopkeeper", memory());
  const outbox = shopkeeper.outbox({ starts: [job] });
  const running = await startParticipants(w.bus, [shopkeeper]);
  cleanUp(() => running.stop());
  await outbox.transaction(({ start }) => start(job, { id: "sent", input, startAt: new Date(started.startAt) }));
  expect(await until("the start to leave the outbox", () => w.client.get(job, "sent"))).toMatchObject({
    step: "(start)",
    startAt: started.startAt,
  });

  expect(w.stand.ops("later")).toEqual([]);
  await passTime(engine, 3_600_000);
  for (const id of ["later", "sent"]) expect((await w.client.outcome(job, id)).status).toBe("completed");
  expect((await w.client.cancel(job, "far")).failure).toEqual({ step: "(start)", code: "cancelled" });
  expect([(await w.client.get(job, "far")).status, w.stand.ops("far")]).toEqual(["compensated", []]);
});
