import { setTimeout as sleep } from "node:timers/promises";
import { saga } from "skald-sagas";
import { expect, test, vi } from "vitest";
import { z } from "zod";
import { countTickets, dropTicket, firstTickets, lineOf, readAccounts } from "../../../src/persistence/flow.js";
import { partitionOf } from "../../../src/persistence/namespace.js";
import { PartitionStore } from "../../../src/persistence/partition-store.js";
import { api, store, streamInfo } from "../../../src/transport/jetstream/api.js";
import { readSubjects } from "../../../src/transport/jetstream/checked-reads.js";
import { cutAt, flipAt, harmAt } from "../../persistence/damage.js";
import { cleanUp, until } from "../../support/index.js";
import { ids, world } from "../world.js";
import { gated, provider, rated } from "./sagas.js";

const sagas = [gated];
const timings = { streamGoneAfterMs: 100 };
const start = (w, id, customer = "a") => w.client.start(gated, { id, input: { customer } });
const begun = (w) => [...new Set(w.stand.seen.map(({ id }) => id))];
const said = (w, words) => w.logs.filter(({ msg, error }) => `${msg} ${error}`.includes(words));
const lineIds = async (w) => (await firstTickets(w.bus, lineOf({ name: "gated", key: "a" }), 10)).map(({ id }) => id);

/** The first saga has its turn, and three wait behind it. */
async function queued(engines = 2, afterFirst = async (_w) => {}) {
  const w = await world({ timings });
  const running = [];
  for (const _ of ids(engines)) running.push(await w.engine({ sagas }));
  await start(w, "s0");
  await until("s0 to begin", () => begun(w).length === 1);
  await afterFirst(w);
  for (const id of ids(4).slice(1)) await start(w, id);
  return { w, stopEngines: () => Promise.all(running.map((engine) => engine.stop())) };
}

async function harm(w, end, how, text = '"id":"s0"') {
  await w.broker[end]();
  harmAt(w.broker.dataDir, "skald_flow", text, how);
  await w.broker.restart();
}

async function expectOneAtATime(w, count) {
  await until("every ticket", async () => (await lineIds(w)).length === count);
  const order = [...new Set(["s0", ...(await lineIds(w))])];
  for (const [index, id] of order.entries()) {
    await until(`${id} to begin`, () => begun(w).includes(id));
    expect(begun(w)).toEqual(order.slice(0, index + 1));
    await w.client.signal(gated, id, { name: "go", signalId: "1", data: {} });
  }
  await until("the tickets to go", async () => (await countTickets(w.bus)).size === 0);
  expect(said(w, "had lost the ticket")).toMatchObject([{ id: "s0" }]);
}

test.each([
  ["a flipped bit after kill -9", "kill", flipAt],
  ["an emptied file", "kill", (bytes) => bytes.subarray(0, 0)],
  // The server then keeps its last sequence, and may report nothing.
  ["a file cut short after a clean stop", "stop", cutAt],
])("%s lets no saga past the one that has its turn, whether or not an engine lived", async (_, end, how) => {
  await Promise.all(
    [true, false].map(async (enginesLive) => {
      const { w, stopEngines } = await queued();
      if (!enginesLive) await stopEngines();
      await harm(w, end, how);
      if (!enginesLive) await w.engine({ sagas });
      await start(w, "newcomer");
      await expectOneAtATime(w, 5);
    }),
  );
});

test("a loss of which neither the server nor the catalog shows a sign lets no waiting saga pass", async () => {
  const { w } = await queued();
  await store(w.bus, w.bus.subjects.catalog("flow"), new Uint8Array());
  await harm(w, "kill", (bytes) => bytes.subarray(0, 0));
  await expectOneAtATime(w, 4);
  expect(said(w, "the broker has lost tickets")).toEqual([]);
});

test("a ticket that fails its checksum stops its own line, until the stream is deleted and an engine makes it again", async () => {
  const { w } = await queued(1);
  await harm(w, "stop", flipAt);
  await until("the refusal", () =>
    said(w, "a key's queue cannot be read").some(({ error }) => /is damaged/.test(error)),
  );
  await start(w, "other", "b");
  await until("another key to be served", () => begun(w).includes("other"));
  expect(begun(w)).toEqual(["s0", "other"]);
  await w.client.signal(gated, "other", { name: "go", signalId: "1", data: {} });
  await w.reaches(gated, "other", "completed");
  w.stand.seen = w.stand.seen.filter(({ id }) => id !== "other");

  await api(w.bus, "STREAM.DELETE.skald_flow");
  await w.engine({ sagas });
  await start(w, "newcomer");
  await expectOneAtATime(w, 5);
});

/** Has the tickets that follow stored in another of the server's files. */
async function fillBlock(w) {
  for (const id of ids(10)) await store(w.bus, w.bus.subjects.permits("filler", id), new Uint8Array(500_000));
}

async function dropFirst(w) {
  const line = lineOf({ name: "gated", key: "a" });
  await dropTicket(w.bus, line, (await firstTickets(w.bus, line, 1))[0]);
}

/** Another key's turn puts the sentinel behind all tickets. */
async function serveOtherKey(w, other) {
  await start(w, other, "b");
  await w.client.signal(gated, other, { name: "go", signalId: "1", data: {} });
  await w.reaches(gated, other, "completed");
  w.stand.seen = w.stand.seen.filter(({ id }) => id !== other);
}

test.each([
  ["is deleted", dropFirst],
  ["goes with a damaged file after kill -9", (w) => harm(w, "kill", flipAt)],
])("a saga keeps its key from those that wait if its ticket %s, and later ones stay", async (_, lose) => {
  const { w } = await queued(2, fillBlock);
  await serveOtherKey(w, "earlier");
  await lose(w);
  await until("the broker", () => w.stream("flow"));
  await until("the ticket to be stored again", () => said(w, "had lost the ticket").length > 0);
  expect(await lineIds(w)).toEqual(["s1", "s2", "s3", "s0"]);
  await serveOtherKey(w, "later");
  for (const [index, id] of ids(4).entries()) {
    await until(`${id} to begin`, () => begun(w).includes(id));
    expect(begun(w)).toEqual(ids(index + 1));
    await w.client.signal(gated, id, { name: "go", signalId: "1", data: {} });
  }
  await until("the tickets to go", async () => (await countTickets(w.bus)).size === 0);
});

test.each([
  ["after it was stored again", (w) => dropFirst(w).then(() => until("the report", () => said(w, "had lost").length))],
  ["with the broker", undefined],
])("a saga keeps its key if its ticket is lost, later ones stay, and every engine restarts %s", async (_, lose) => {
  const w = await world({ timings });
  const engine = await w.engine({ sagas });
  await start(w, "s0");
  await until("s0 to begin", () => begun(w).length === 1);
  await fillBlock(w);
  await start(w, "s4");
  await serveOtherKey(w, "earlier");
  await lose?.(w);
  await engine.stop();
  if (!lose) await harm(w, "kill", flipAt);
  // The partition of the saga that has its turn opens last.
  const { open } = PartitionStore.prototype;
  const late = vi.spyOn(PartitionStore.prototype, "open").mockImplementation(async function (witnessed) {
    if (this.log.partition === partitionOf("gated/s0", 2)) await sleep(1000);
    return open.call(this, witnessed);
  });
  cleanUp(() => late.mockRestore());
  expect(partitionOf("gated/s0", 2)).not.toBe(partitionOf("gated/s4", 2));
  await w.engine({ sagas });
  await until("the report", () => said(w, "had lost the ticket").length > 0);
  for (const other of ["later", "again", "last"]) await serveOtherKey(w, other);
  const order = ["s0", "s4"];
  for (const [index, id] of order.entries()) {
    await until(`${id} to begin`, () => begun(w).includes(id));
    expect(begun(w)).toEqual(order.slice(0, index + 1));
    await w.client.signal(gated, id, { name: "go", signalId: "1", data: {} });
  }
  await until(
    "all tickets to go",
    async () => (await readSubjects(w.bus, "skald_flow", "skald.flow.ticket.>")).length === 0,
  );
});

test("two sagas that share a key keep both places when their tickets are stored again behind one that waits", async () => {
  const queue = { name: "gated", concurrency: 2, key: () => "a" };
  const paired = saga("paired", { version: 1, input: z.any(), queue })
    .compensable("first", provider.free, () => ({}))
    .waitFor("go", z.any(), { timeout: "1h" })
    .returns();
  const w = await world({ timings });
  await w.engine({ sagas: [gated, paired] });
  const join = (id) => w.client.start(paired, { id, input: {} });
  for (const id of ids(3)) await join(id);
  await until("two to begin", () => begun(w).length === 2);
  await serveOtherKey(w, "earlier");
  await dropFirst(w);
  await dropFirst(w);
  await until("the tickets to be stored again", () => said(w, "had lost the ticket").length === 2);
  // A newcomer has the engine look at the line.
  await join("s3");
  await serveOtherKey(w, "later");
  expect(begun(w).toSorted()).toEqual(ids(2));
  for (const [index, id] of ids(2).entries()) {
    await w.client.signal(paired, id, { name: "go", signalId: "1", data: {} });
    await until("the next to begin", () => begun(w).length > 2 + index);
    await serveOtherKey(w, `after-${id}`);
    expect(begun(w).toSorted()).toEqual(ids(3 + index));
  }
});

test("a restart of a whole broker delays no queue, and reports no loss", async () => {
  const { w } = await queued();
  await w.broker.kill();
  await w.broker.restart();
  for (const id of ids(4)) {
    await until(`${id} to begin`, () => begun(w).includes(id));
    await w.client.signal(gated, id, { name: "go", signalId: "1", data: {} });
  }
  expect([begun(w), said(w, "ticket")]).toEqual([ids(4), []]);
});

test("a quota that fails its checksum is refused", async () => {
  const w = await world({ timings });
  const engine = await w.engine({ sagas: [rated, gated] });
  await w.client.run(rated, { id: "r", input: {} });
  await engine.stop();
  const next = await w.engine({ sagas });
  await start(w, "s0");
  await next.stop();
  await harm(w, "stop", (bytes) => flipAt(bytes, bytes.lastIndexOf('"accounts"')), '"accounts"');
  const read = () => readAccounts(w.bus, w.bus.subjects.permits("provider", "rated"));
  await until("the broker", () => w.stream("flow"));
  await expect(read()).rejects.toThrow("is damaged on the broker's disk");
});

/** As when the stream's server restarts empty, and the engines are connected to another. */
async function emptyUnseen(w) {
  const { config } = await streamInfo(w.bus, "skald_flow");
  await api(w.bus, "STREAM.DELETE.skald_flow");
  await api(w.bus, "STREAM.CREATE.skald_flow", config);
}

test("sagas that wait notice a loss though no connection dropped", async () => {
  const { w } = await queued();
  await emptyUnseen(w);
  await expectOneAtATime(w, 4);
});

test("an engine that meets a loss has those that met none store their tickets", async () => {
  const w = await world({ timings });
  const engines = [await w.engine({ sagas }), await w.engine({ sagas })];
  await until("both to own a partition", () => engines.every((engine) => engine.report().children.length === 1));
  for (const id of ids(8)) await start(w, id, id);
  await until("all to begin", () => begun(w).length === 8);
  await emptyUnseen(w);
  await engines[0].context.bus.nats.reconnect();
  await until("the reconnection", () => said(w, "is back").length > 0);
  await engines[0].context.flow.stream.restored();
  await until("the reports", () => said(w, "had lost the ticket").length === 8);
});

test("the next turn of any key shows a loss though no connection dropped", async () => {
  const w = await world({ timings });
  await w.engine({ sagas });
  for (const id of ids(3)) await start(w, id, id);
  await until("all to begin", () => begun(w).length === 3);
  await emptyUnseen(w);
  await start(w, "other", "b");
  await until("the reports", () => said(w, "had lost the ticket").length === 3);
  await until("the other key to be served", () => begun(w).includes("other"));
});

test("a mark that fails its checksum stops the queues, and says so, until the catalog is made again", async () => {
  const { w } = await queued(1);
  // The server checks a stream's last message as it starts.
  await store(w.bus, w.bus.subjects.catalog("made"), new Uint8Array());
  const lastMark = (bytes) => flipAt(bytes, bytes.lastIndexOf('{"format":1,"seq"'));
  await w.broker.stop();
  harmAt(w.broker.dataDir, "skald_catalog", '{"format":1,"seq"', lastMark);
  await w.broker.restart();
  await until("the refusal", () => said(w, "skald.catalog.flow is damaged").length > 0);
  const started = start(w, "s4");
  await until("the start to meet it", () => said(w, "cannot be queued yet").length > 0);
  await api(w.bus, "STREAM.DELETE.skald_catalog");
  await started;
  for (const id of ids(5)) {
    await until(`${id} to begin`, () => begun(w).includes(id));
    await w.client.signal(gated, id, { name: "go", signalId: "1", data: {} });
  }
});
