// The samples were written once, by the release that brought each format. Never write them again: add new ones.
import { readFileSync } from "node:fs";
import Database from "better-sqlite3";
import { contract, implement, sqlite } from "skald-sagas";
import { afterEach, expect, test, vi } from "vitest";
import { z } from "zod";
import { readCatalog } from "../../src/persistence/catalog.js";
import { eventsIn, packDecision } from "../../src/persistence/journal.js";
import { salvageLog } from "../../src/persistence/log/reader.js";
import { encode, msgpack } from "../../src/transport/codec.js";
import { api, store } from "../../src/transport/jetstream/api.js";
import { approval, basket, order } from "../actors/sagas.js";
import { world } from "../actors/world.js";
import { everyEvent } from "./samples/events.js";

const sample = (name) => readFileSync(`${import.meta.dirname}/samples/${name}`, "utf8");
const realNow = Date.now;
afterEach(() => vi.restoreAllMocks());

test("a journal of format 1 gives back every event", () => {
  const bytes = Buffer.from(sample("journal-1.hex").replace(/\s/g, ""), "hex");
  expect(eventsIn(bytes.toString("latin1"))).toStrictEqual(everyEvent);
  expect(eventsIn(packDecision(everyEvent).toString("latin1"))).toStrictEqual(everyEvent);
});

test("an event or a field from a later release is refused", () => {
  for (const event of [[99], [2, "step", "more"]]) {
    expect(() => eventsIn(msgpack.pack([1, event]).toString("latin1"))).toThrow("cannot read");
  }
});

/** An engine on the streams of a sample, at the time when that was written. */
async function openSample(name, beforeEngine = async (_world) => {}, settings = {}) {
  const { writtenAt, keysSent, streams } = JSON.parse(sample(name));
  const w = await world();
  for (const { config, messages } of streams) {
    await api(w.bus, `STREAM.CREATE.${config.name}`, { ...config, ...settings });
    for (const [subject, data] of messages.map((line) => line.split(" ")))
      await store(w.bus, subject, Buffer.from(data, "base64"));
  }
  const offsetMs = writtenAt - realNow();
  vi.spyOn(Date, "now").mockImplementation(() => realNow() + offsetMs);
  await beforeEngine(w);
  await w.engine({ partitions: undefined });
  return { w, keysSent };
}

test("a namespace of format 2 opens whole, with its release, its lost sagas and its values", async () => {
  const formats = async ({ bus }) =>
    new Set((await api(bus, "STREAM.LIST")).streams.map(({ config }) => config.metadata["skald.format"]));
  const { w, keysSent } = await openSample("namespace-2.json", async (w) => {
    const heartbeat = encode({ engine: "earlier", state: "up", claimed: [0], definitions: [], startedAt: 1 });
    const beating = setInterval(() => w.bus.publish(w.bus.subjects.heartbeat(), heartbeat), 50);
    const refusal = await w.engine({ partitions: undefined }).catch((error) => error);
    clearInterval(beating);
    expect(refusal.message).toMatch(/engine earlier runs Skald 0.2.*stop every 0.2 engine/);
    expect(await formats(w)).toEqual(new Set(["2"]));
  });
  expect(await formats(w)).toEqual(new Set(["3"]));
  const input = { at: new Date(86_400_000), cents: 2n ** 70n, bytes: Uint8Array.of(1, 2) };
  const sold = await w.client.run(order, { id: "sold", input });
  expect(sold).toMatchObject({ created: false, status: "completed", ref: "order 7" });
  expect({ ...sold.output, bytes: Uint8Array.from(sold.output.bytes) }).toEqual(input);
  expect(await w.client.get(order, "lost")).toMatchObject({ status: "stuck", reasonCode: "lost" });
  expect((await w.client.get(order, "abandoned")).status).toBe("abandoned");
  expect((await w.letters()).map(({ cause }) => cause)).toEqual(["lost", "lost"]);
  expect((await w.client.outcome(order, "paying")).status).toBe("completed");
  expect(w.stand.seen.map(({ key }) => key)).toEqual(expect.arrayContaining(keysSent));
  await w.client.signal(approval, "waiting", { name: "approved", signalId: "1", data: { by: "x" } });
  expect((await w.client.outcome(approval, "waiting")).exposed).toEqual({ hold: "secret" });
  expect((await salvageLog(w.bus, 0)).checkpoint.release).toMatchObject({ by: "sample", reason: "audited" });
  expect(w.logs.filter(({ level }) => level >= 40)).toEqual([]);
  // Its archive denies deletes.
  expect(await eraseSold(w)).toMatchObject([{ where: "archive", until: expect.any(Number) }]);
});

/** Returns what is left, apart from the rows of the stand-in for participants. */
async function eraseSold({ client }) {
  const { remnants } = await client.erase({ ref: "order 7" }, { reason: "asked" });
  expect(await client.get(order, "sold")).toMatchObject({ status: "completed", erasedAt: expect.any(Number) });
  return remnants.filter(({ where }) => where !== "participant");
}

test("a namespace of format 1 opens whole: logs, archive, index, dead letters and catalog", async () => {
  const { w, keysSent } = await openSample("namespace-1.json");
  const sold = await w.client.run(order, { id: "sold", input: { title: "Dune" } });
  expect(sold).toMatchObject({ created: false, status: "completed", ref: "order 7", output: { title: "Dune" } });
  expect((await w.client.get(order, "declined")).failure).toEqual({ step: "pay", code: "declined", data: {} });
  expect(await w.client.get(order, "stuck")).toMatchObject({ status: "stuck", step: "ship" });
  expect(await w.letters()).toMatchObject([{ id: "stuck", step: "ship", cause: "rejected", next: "operator" }]);
  expect((await w.client.outcome(order, "paying")).status).toBe("completed");
  expect((await w.client.outcome(basket, "sipariş.1")).output).toEqual(["a", "b"]);
  expect(w.stand.seen.map(({ key }) => key)).toEqual(expect.arrayContaining(keysSent));
  await w.client.signal(approval, "waiting", { name: "approved", signalId: "1", data: { by: "x" } });
  expect(await w.client.outcome(approval, "waiting")).toMatchObject({
    status: "completed",
    exposed: { hold: "secret" },
  });
  expect((await readCatalog(w.bus, order.label)).outline).toEqual(order.outline);
});

test("a page of format 1 is rewritten, once its archive has been made again to allow deletes", async () => {
  const { w } = await openSample("namespace-1.json", undefined, { deny_delete: false });
  expect(await eraseSold(w)).toEqual([]);
  expect((await w.client.get(order, "declined")).failure.data).toEqual({});
});

test("barrier rows of format 1 answer as they did", async () => {
  const db = new Database(":memory:").exec(sample("barrier-1.sql"));
  const anything = { input: z.any(), output: z.any() };
  const calls = [];
  const shop = implement(contract("shop", { hold: { ...anything, undoable: true }, call: anything }), sqlite(db), {
    hold: { run: () => calls.push("run"), undo: ({ input, output }) => void calls.push({ input, output }) },
    call: { outside: true, keyLifetime: "12h", run: ({ key, input }) => ({ key, input }) },
  });
  const send = (command, op, key) =>
    shop.handle(
      command,
      { op, key, saga: "order", id: key, step: command, attempt: 2, input: { n: 0 } },
      { now: () => 1_800_000_001_000 },
    );
  expect(await send("hold", "run", "done")).toEqual({ outcome: "done", output: { held: 2 } });
  expect(await send("hold", "run", "rejected")).toEqual({ outcome: "rejected", code: "no", data: { left: 0 } });
  for (const key of ["fenced", "undone"]) expect(await send("hold", "run", key)).toEqual({ outcome: "fenced" });
  expect(await send("call", "run", "pending")).toEqual({ outcome: "pending" });
  expect(await send("call", "settle", "intent")).toEqual({
    outcome: "done",
    output: { key: "intent", input: { n: 0 } },
  });
  await send("hold", "undo", "done");
  expect(calls).toEqual([{ input: { n: 2 }, output: { held: 2 } }]);
});
