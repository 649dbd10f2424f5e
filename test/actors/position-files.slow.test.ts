// A restore is noticed though no participant was there to see what it took away, and no engine has lived through it.
import { cpSync, mkdirSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createClient, schedule, startEngine } from "skald-sagas";
import { expect, test, vi } from "vitest";
import { Ownership } from "../../src/actors/cluster/ownership.js";
import { checkHealth } from "../../src/operator/health.js";
import { planRelease, release } from "../../src/operator/release.js";
import { PositionFiles } from "../../src/persistence/position-files.js";
import { api } from "../../src/transport/jetstream/api.js";
import { ask } from "../../src/transport/wire.js";
import { skald } from "../support/cli.js";
import { cleanUp, startBroker, tempDir, until } from "../support/index.js";
import { gate } from "./gate.js";
import { open, world } from "./world.js";

const yearly = schedule("yearly", { saga: gate, cron: "0 0 29 2 *", timeZone: "UTC", input: () => ({}) });
const timings = { hearWitnessesMs: 50, surveyParticipantsMs: 50, listenForPeersMs: 20, heartbeatEveryMs: 100 };
const operator = { by: "test", reason: "a test" };

async function backedUp() {
  const w = await world({ timings, stand: false });
  const [backup, dataDir] = [tempDir(), tempDir()];
  const offline = async (work) => {
    await w.broker.stop();
    await work();
    await w.broker.restart();
    await until("the connection", () => api(w.bus, "INFO"));
  };
  const start = (options = {}) => w.engine({ sagas: [gate], schedules: [yearly], partitions: 1, dataDir, ...options });
  const first = await start();
  await w.client.start(gate, { id: "open", input: {} });
  await w.client.start(gate, { id: "ended", input: { card: "4242" } });
  await w.client.cancel(gate, "ended");
  await first.ownership.owned.get(0).store.archive.flush();
  await first.stop();
  await offline(() => cpSync(w.broker.dataDir, backup, { recursive: true }));
  return {
    ...w,
    backup,
    dataDir,
    start,
    files: () => readdirSync(join(dataDir, "positions/skald")),
    restore: (meanwhile = () => {}) =>
      offline(async () => {
        await meanwhile();
        rmSync(w.broker.dataDir, { recursive: true });
        cpSync(backup, w.broker.dataDir, { recursive: true });
      }),
    held: () =>
      until("the hold", async () => (await checkHealth(w.bus)).problems.some((each) => /0 is held/.test(each))),
  };
}

const soleOwner = (engines) =>
  until("one owner", () => {
    const owners = engines.filter(({ ownership }) => ownership.owned.size > 0);
    return owners.length === 1 && engines.every(({ ready }) => ready) && owners[0];
  });

test("a start that was acknowledged just before kill -9 and a restore is missed", async () => {
  const w = await backedUp();
  const serve = async () => {
    const module = join(import.meta.dirname, "gate.ts");
    const engine = skald(["serve", module, "--server", w.broker.url, "--data", w.dataDir], { timings });
    await engine.printed('"serving"');
    return engine;
  };
  const engine = await serve();
  await w.client.start(gate, { id: "late", input: {} });
  await engine.kill();
  await w.restore();
  await serve();
  await expect(w.once.get(gate, "late")).rejects.toThrow(/partition 0 is held: .* has lost acknowledged writes/);
});

test.each(
  Object.entries({
    "a signal": (w) => w.client.signal(gate, "open", { name: "go", signalId: 1, data: {} }),
    "an erasure": (w) => w.client.erase(gate, "ended", operator),
    "a pause": (w) => ask(w.bus, w.bus.subjects.pause(), { target: "gate", paused: true, ...operator }, 10_000),
    "a schedule's pause": (w) =>
      ask(w.bus, w.bus.subjects.schedule("yearly"), { action: "pause", ...operator }, 10_000),
  }),
)("%s that a restore takes back is missed", async (_name, act) => {
  const w = await backedUp();
  const engine = await w.start();
  await act(w);
  await engine.stop();
  await w.restore();
  await w.start();
  await w.held();
});

test("a schedule's pause is missed though the engine that took it has no partition", async () => {
  const w = await backedUp();
  const engines = [await w.start(), await w.start()];
  const owner = await soleOwner(engines);
  owner.scheduler.stop();
  await owner.context.bus.flush();
  await ask(w.bus, w.bus.subjects.schedule("yearly"), { action: "pause", ...operator }, 10_000);
  await Promise.all(engines.map((engine) => engine.stop()));
  await w.restore();
  await w.start();
  await w.held();
});

test.each([
  ["stands by", "witness"],
  ["takes the partition over", "owner"],
])("an engine that comes late with the files shows the loss, if it %s", async (_what, unfit) => {
  const w = await backedUp();
  const engine = await w.start();
  await w.client.start(gate, { id: "late", input: {} });
  await engine.stop();
  await w.restore();
  const owner = await w.start({ dataDir: tempDir() });
  await expect(w.once.get(gate, "late")).rejects.toMatchObject({ code: "notFound" });
  const { heartbeat } = Ownership.prototype;
  const spy = vi.spyOn(Ownership.prototype, "heartbeat").mockImplementation(function () {
    const isOwner = this === owner.ownership;
    const beat = heartbeat.call(this);
    if (isOwner === (unfit === "owner")) return { ...beat, state: "unfit" };
    // Where the witness is to find the loss by itself, it does not tell the owner.
    return { ...beat, witnessed: [] };
  });
  cleanUp(() => spy.mockRestore());
  const witness = await w.start();
  await until("the hold", () => (unfit === "owner" ? witness : owner).ownership.owned.get(0)?.fault);
  await w.held();
});

test("an engine that stood by reads the files that the last owner wrote in their shared folder", async () => {
  const w = await backedUp();
  const engines = [await w.start(), await w.start()];
  const owner = await soleOwner(engines);
  await w.client.start(gate, { id: "late", input: {} });
  await w.restore(async () => {
    await until("the outage", () => !owner.ready);
    await owner.stop();
  });
  await w.held();
});

test("a restore that takes nothing away holds nothing, and the files of earlier owners go", async () => {
  const w = await backedUp();
  await (await w.start()).stop();
  await w.restore();
  await w.start();
  const [earlier] = w.files();
  expect(await w.client.cancel(gate, "open")).toMatchObject({ status: "compensated" });
  expect(w.files()).toHaveLength(1);
  expect(w.files()).not.toContain(earlier);
});

test("a release forgives what the files show, for the next owner too", async () => {
  const w = await backedUp();
  const engine = await w.start();
  await w.client.start(gate, { id: "late", input: {} });
  await engine.stop();
  await w.restore();
  const holder = await w.start();
  await w.held();
  const { partitions, witnessed } = await planRelease(w.bus, "all");
  await release(w.bus, partitions[0], { ...operator, witnessed });
  await holder.stop();
  await w.start();
  expect(await w.once.cancel(gate, "open")).toMatchObject({ status: "compensated" });
});

test("a copy of the namespace on another broker is served", async () => {
  const w = await backedUp();
  const engine = await w.start();
  await w.client.start(gate, { id: "late", input: {} });
  await engine.stop();
  const bus = await open((await startBroker({ dataDir: w.backup })).url, [], timings);
  const copy = await startEngine(bus, { sagas: [gate], dataDir: w.dataDir });
  cleanUp(() => copy.stop());
  expect(await createClient(bus).cancel(gate, "open")).toMatchObject({ status: "compensated" });
  await w.restore();
  await w.start();
  await w.held();
});

test("an engine of another broker leaves this one's files in their shared folder", async () => {
  const w = await backedUp();
  const engine = await w.start();
  await w.client.start(gate, { id: "late", input: {} });
  await engine.stop();
  const other = await world({ timings, stand: false });
  await other.engine({ sagas: [gate], partitions: 1, dataDir: w.dataDir });
  await other.client.start(gate, { id: "elsewhere", input: {} });
  await w.restore();
  await w.start();
  await w.held();
});

test("the files of brokers that are long gone do not pile up", async () => {
  const w = await world({ timings, stand: false });
  const dataDir = tempDir();
  const folder = join(dataDir, "positions/skald");
  mkdirSync(folder, { recursive: true });
  for (let epoch = 1; epoch <= 40; epoch++) {
    const position = { namespaceId: `gone${epoch}`, partition: 0, epoch, seq: 1 };
    writeFileSync(join(folder, `0-${epoch}`), JSON.stringify({ format: 1, servers: "gone:4222", position }));
  }
  await w.engine({ sagas: [gate], partitions: 1, dataDir });
  await w.client.start(gate, { id: "a", input: {} });
  const names = readdirSync(folder);
  expect(names).toHaveLength(17);
  expect(names).toEqual(expect.arrayContaining(["0-25", "0-40"]));
});

test("an engine whose folder cannot be written says so once, and serves", async () => {
  const w = await world({ timings, stand: false });
  const dataDir = join(tempDir(), "file");
  writeFileSync(dataDir, "");
  await w.engine({ sagas: [gate], dataDir });
  for (const id of ["a", "b", "c"]) await w.client.start(gate, { id, input: {} });
  expect(w.logs.filter(({ level }) => level >= 40)).toMatchObject([{ msg: expect.stringContaining("cannot keep") }]);
});

test("a stored file opens beside one that a power cut has left empty, and though a server was replaced", () => {
  const dataDir = tempDir();
  const folder = join(dataDir, "positions/shop");
  mkdirSync(folder, { recursive: true });
  cpSync(join(import.meta.dirname, "../persistence/samples/position-1.json"), join(folder, "3-1798761600000"));
  writeFileSync(join(folder, "4-1798761600000"), "");
  const read = (servers) =>
    new PositionFiles({ servers, subjects: { namespace: "shop" } }, "5mQ0bXn2kT8w", dataDir).read();
  const stored = [{ namespaceId: "5mQ0bXn2kT8w", partition: 3, epoch: 1798761600000, seq: 412 }];
  expect(read("nats-1:4222,nats-2:4222")).toEqual(stored);
  expect(read("nats-2:4222,nats-3:4222")).toEqual(stored);
  expect(read("nats-3:4222")).toEqual([]);
});
