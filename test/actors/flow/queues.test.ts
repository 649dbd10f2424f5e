import { createClient, saga } from "skald-sagas";
import { expect, test, vi } from "vitest";
import { z } from "zod";
import { replay } from "../../../src/core/evolve.js";
import { deadlinePausedMs } from "../../../src/core/pauses.js";
import { explain } from "../../../src/operator/explain.js";
import { readJournal } from "../../../src/operator/journal.js";
import { countTickets, lineOf, takeTicket } from "../../../src/persistence/flow.js";
import { until } from "../../support/index.js";
import { ids, world } from "../world.js";
import { gated, provider } from "./sagas.js";

const sagas = [gated];
const start = (w, id, customer = "a.* >", definition = gated) =>
  w.client.start(definition, { id, input: { customer } });
const go = (w, id, definition = gated) => w.client.signal(definition, id, { name: "go", signalId: "1", data: {} });
const begun = (w) => [...new Set(w.stand.seen.map(({ id }) => id))];
const hasBegun = (w, id) => until(`${id} to begin`, () => begun(w).includes(id));

test("sagas of one key run one at a time in their order, across engines and a restart, and other keys pass", async () => {
  const w = await world();
  const engines = [await w.engine({ sagas }), await w.engine({ sagas })];
  for (const id of ids(6)) await start(w, id);
  await hasBegun(w, "s0");
  await start(w, "other", "b");
  await hasBegun(w, "other");
  for (const engine of engines) await engine.stop();
  await w.engine({ sagas });
  for (const [index, id] of ids(6).entries()) {
    await hasBegun(w, id);
    expect(begun(w).filter((id) => id !== "other")).toEqual(ids(index + 1));
    await go(w, id);
  }
  await go(w, "other");
  await until("the tickets to go", async () => (await countTickets(w.bus)).size === 0);
});

test("a queued saga says what it waits for, and a cancel takes it out without a command", async () => {
  const w = await world();
  await w.engine({ sagas });
  for (const id of ids(3)) await start(w, id, "acme");
  expect(await w.client.get(gated, "s1")).toMatchObject({ status: "running", step: "(queue)" });
  const { headline, stalled, queued } = await explain(w.bus, await readJournal(w.bus, "gated", "s1"));
  expect(headline).toMatch(/^queued for .*: it waits for the key acme, held by gated\/s0$/);
  expect([stalled, queued.heldBy]).toEqual([false, [{ saga: "gated", id: "s0" }]]);
  expect(await w.client.cancel(gated, "s1")).toMatchObject({ status: "compensated", failure: { code: "cancelled" } });
  await go(w, "s0");
  await hasBegun(w, "s2");
  expect(begun(w)).toEqual(["s0", "s2"]);
});

test("two sagas that name one queue share its places", async () => {
  const w = await world();
  const queue = { name: "customers", concurrency: 2, key: ({ input }) => input.customer };
  const [a, b] = ["a", "b"].map((name) =>
    saga(name, { version: 1, input: z.any(), queue })
      .compensable("first", provider.free, () => ({}))
      .waitFor("go", z.any(), { timeout: "1h" })
      .returns(),
  );
  await w.engine({ sagas: [a, b] });
  for (const [index, definition] of [a, b, a].entries()) await start(w, `s${index}`, "acme", definition);
  await start(w, "other", "bolt", b);
  for (const id of ["s0", "s1", "other"]) await hasBegun(w, id);
  expect(begun(w)).not.toContain("s2");
  await go(w, "s1", b);
  await hasBegun(w, "s2");
});

test("a saga that allows no other beside it gets none, whatever those behind it allow", async () => {
  const w = await world();
  const queue = { name: "gated", concurrency: 3, key: ({ input }) => input.customer };
  const wide = saga("wide", { version: 1, input: z.any(), queue, deadline: "1h" })
    .compensable("first", provider.free, () => ({}))
    .returns();
  await w.engine({ sagas: [gated, wide] });
  await start(w, "s0", "acme");
  await start(w, "s1", "acme", wide);
  await start(w, "other", "bolt", wide);
  await hasBegun(w, "other");
  expect(await w.client.outcome(wide, "s1", { wait: "300ms" })).toMatchObject({ step: "(queue)" });
  const state = replay("wide", "s1", (await readJournal(w.bus, "wide", "s1")).events);
  const pauses = new Map([["provider.free", [{ from: state.startedAt + 10, to: state.startedAt + 510 }]]]);
  expect(deadlinePausedMs(pauses, state, state.deadlineAt)).toBe(500);
  await go(w, "s0");
  await hasBegun(w, "s1");
});

test("a ticket that a crash left behind goes while its line keeps moving", async () => {
  const w = await world();
  await w.engine({ sagas });
  const line = lineOf({ name: "gated", key: "acme" });
  await takeTicket(w.bus, line, { saga: "gated", id: "gone", runId: "old", startedAt: 1 });
  await start(w, "s0", "acme");
  await until("s0 to begin", () => {
    w.bus.publish(w.bus.subjects.changed("tickets"), Buffer.from(line));
    return begun(w).includes("s0");
  });
});

test("a ticket that a crash left behind blocks no key, even for the same id", async () => {
  const w = await world();
  await w.engine({ sagas });
  const line = lineOf({ name: "gated", key: "acme" });
  for (const id of ["gone", "s0"])
    await takeTicket(w.bus, line, { saga: "gated", id, runId: `old-${id}`, startedAt: 1 });
  await start(w, "s0", "acme");
  await hasBegun(w, "s0");
});

test("a start without a key is refused", async () => {
  const w = await world();
  await w.engine({ sagas });
  const refusal = { code: "invalid", message: expect.stringContaining("cannot be queued") };
  await expect(w.client.start(gated, { id: "a", input: {} })).rejects.toMatchObject(refusal);
  await expect(w.client.get(gated, "a")).rejects.toMatchObject({ code: "notFound" });
});

test("a saga gets its place though the first try ended in an error that is not an outage", async () => {
  const w = await world();
  const engine = await w.engine({ sagas });
  vi.spyOn(engine.context.flow.lines, "join").mockRejectedValueOnce(new Error("refused"));
  await createClient(w.bus, { retryFor: "10s" }).start(gated, { id: "a", input: { customer: "acme" } });
  await hasBegun(w, "a");
  expect(w.logs.filter(({ level }) => level >= 50)).toMatchObject([{ id: "a", error: "refused" }]);
});
