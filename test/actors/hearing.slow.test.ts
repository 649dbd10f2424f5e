// The participants' databases and the logs vouch for each other, whichever of them is restored from a backup.
import { copyFileSync, cpSync, rmSync } from "node:fs";
import { join } from "node:path";
import Libsql from "libsql";
import { contract, implement, memory, saga, sqlite, startParticipants } from "skald-sagas";
import { expect, test, vi } from "vitest";
import { z } from "zod";
import { checkHealth } from "../../src/operator/health.js";
import { listLetters } from "../../src/operator/letters.js";
import { encode } from "../../src/transport/codec.js";
import { api } from "../../src/transport/jetstream/api.js";
import { ask } from "../../src/transport/wire.js";
import { openSqlite } from "../participants/backends.js";
import { cleanUp, tempDir, until } from "../support/index.js";
import { ids, open, world } from "./world.js";

const any = { input: z.any(), output: z.any() };
const contracts = {
  stock: contract("stock", { act: { ...any, undoable: true }, ask: { ...any, rejects: { no: z.any() } } }),
  bank: contract("bank", { act: any }),
};
const none = () => ({});
const order = saga("order", { version: 1, input: z.any() })
  .compensable("hold", contracts.stock.act, none, { when: ({ input }) => input.hold === true, expose: none })
  .waitFor("go", z.any(), { timeout: "1h" })
  .pivot("pay", contracts.bank.act, none)
  .returns();
const asked = saga("asked", { version: 1, input: z.any() })
  .waitFor("go", z.any(), { timeout: "1h" })
  .check("ask", contracts.stock.ask, none, { when: ({ results }) => results.go.sure !== true })
  .pivot("pay", contracts.bank.act, none)
  .returns();
const brief = saga("brief", { version: 1, input: z.any() })
  .waitFor("go", z.any(), { timeout: "2s" })
  .sleep("rest", "10ms")
  .check("ask", contracts.stock.ask, none)
  .pivot("pay", contracts.bank.act, none)
  .returns();
const timings = {
  hearWitnessesMs: 50,
  tellWitnessesEveryMs: 50,
  askWitnessesEveryMs: 200,
  surveyParticipantsMs: 50,
  listenForPeersMs: 20,
};

async function shop() {
  const w = await world({ timings, stand: false });
  const folder = tempDir();
  const effects = [];
  const stops = {};
  let engine: Awaited<ReturnType<typeof w.engine>>;
  const store = () => engine.ownership.owned.get(0).store;
  const s = {
    ...w,
    effects,
    folder,
    async serve(name) {
      const db = openSqlite(Libsql, join(folder, `${name}.db`));
      const run = () => void effects.push(`run ${name}`);
      const undo = () => void effects.push("undo stock");
      const refuse = ({ reject }) => effects.push("ask stock") && reject("no", {});
      const handlers = name === "stock" ? { act: { run, undo }, ask: { run: refuse } } : { act: { run } };
      const running = await startParticipants(await open(w.broker.url, [], timings), [
        implement(contracts[name], sqlite(db), handlers),
      ]);
      cleanUp(() => running.stop());
      stops[name] = () => running.stop().then(() => db.exec("PRAGMA wal_checkpoint(TRUNCATE)"));
    },
    stop: (name) => stops[name](),
    async startEngine(options = {}) {
      engine = await w.engine({ sagas: [order, asked, brief], partitions: 1, ...options });
    },
    stopEngine: () => engine.stop(),
    /** Runs the work, and waits until the log records these participants' watermarks for its decisions. */
    async witnessed(names, work) {
      const before = store().log.lastSeq;
      await work();
      const isLater = ([name, watermark]) => names.some((each) => name === `${each}.act`) && watermark?.seq > before;
      await until("the watermarks", () => store().log.checkpoint.witnesses?.filter(isLater).length === names.length);
    },
    /** Returns a function that puts the broker back to this moment. */
    async backUp() {
      const backup = tempDir();
      const offline = async (work) => {
        await s.stopEngine();
        await w.broker.stop();
        work();
        await w.broker.restart();
        await until("the connection", () => api(w.bus, "INFO"));
        await s.startEngine();
      };
      await offline(() => cpSync(w.broker.dataDir, backup, { recursive: true }));
      return () =>
        offline(() => {
          rmSync(w.broker.dataDir, { recursive: true });
          cpSync(backup, w.broker.dataDir, { recursive: true });
        });
    },
    problem: (pattern) =>
      until(String(pattern), async () => (await checkHealth(w.bus)).problems.some((each) => pattern.test(each))),
    go: (id) => w.client.signal(order, id, { name: "go", signalId: 1, data: {} }),
  };
  await Promise.all([s.serve("stock"), s.serve("bank")]);
  await s.startEngine();
  await s.witnessed(["stock", "bank"], async () => {
    await w.client.run(order, { id: "held", input: { hold: true }, until: "hold" });
    await w.client.start(order, { id: "bare", input: {} });
  });
  return s;
}

test("after a restore, a paid order is not undone or ended while the participant that took the money is away", async () => {
  const s = await shop();
  const restore = await s.backUp();
  await s.stop("stock");
  for (const id of ["held", "bare"]) await s.go(id).then(() => s.reaches("order", id, "completed"));
  await s.stop("bank");
  await restore();
  await s.serve("stock");
  const refusal = () => s.once.cancel(order, "bare").catch(({ message }) => message);
  await until("bank alone to be missed", async () => /bank.act has not been heard/.test(await refusal()));
  await s.client.cancel(order, "held");
  await s.problem(/some sagas wait, because bank.act has not been heard/);
  await s.serve("bank");
  await s.problem(/partition 0 is held/);
  expect(s.effects).toEqual(["run stock", "run bank", "run bank"]);
});

test("after a takeover, a payment waits for the participant that may have undone an earlier step, and then goes on", async () => {
  const s = await shop();
  await Promise.all([s.stopEngine(), s.stop("stock")]);
  await s.startEngine();
  await s.go("held");
  await s.problem(/stock.act has not been heard/);
  expect(s.effects).toEqual(["run stock"]);
  await s.serve("stock");
  await s.reaches("order", "held", "completed");
  expect((await checkHealth(s.bus)).problems).toEqual([]);
});

test("a saga that was taken over waits for its witnesses though its last owner's clock was ahead", async () => {
  const s = await shop();
  const { now } = Date;
  const ahead = vi.spyOn(Date, "now").mockImplementation(() => now() + 60_000);
  cleanUp(() => ahead.mockRestore());
  await s.client.run(order, { id: "early", input: { hold: true }, until: "hold" });
  await Promise.all([s.stopEngine(), s.stop("stock")]);
  ahead.mockRestore();
  await s.startEngine();
  await s.go("early");
  await s.problem(/stock.act has not been heard/);
  expect(s.effects).not.toContain("run bank");
});

test("once the sagas that waited for a witness have been resolved, none is said to wait", async () => {
  const s = await shop();
  await Promise.all([s.stopEngine(), s.stop("stock")]);
  await s.startEngine({ stepTimeout: 200, retryFor: 200 });
  await s.go("held");
  await s.reaches("order", "held", "stuck");
  await s.problem(/some sagas wait, because stock.act has not been heard/);
  await s.client.resolve(order, "held", { verdict: "done", output: {} });
  expect((await checkHealth(s.bus)).problems).toEqual([]);
});

test("after a restore, a rejection that the lost part went around does not end a paid order", async () => {
  const s = await shop();
  const go = (data) => s.client.signal(asked, "a", { name: "go", signalId: 1, data });
  await s.client.start(asked, { id: "a", input: {} });
  const restore = await s.backUp();
  await s.stop("stock");
  await go({ sure: true });
  await s.reaches(asked, "a", "completed");
  await s.stop("bank");
  await restore();
  await s.serve("stock");
  await go({});
  await s.problem(/bank.act has not been heard/);
  expect(s.effects).toContain("ask stock");
  expect(await s.client.get(asked, "a")).toMatchObject({ status: "running" });
});

test("after a takeover, such a rejection ends its saga as soon as the participant that might have paid is heard", async () => {
  const s = await shop();
  await s.client.start(asked, { id: "a", input: {} });
  await Promise.all([s.stopEngine(), s.stop("bank")]);
  await s.startEngine();
  await s.client.signal(asked, "a", { name: "go", signalId: 1, data: {} });
  await s.problem(/bank.act has not been heard/);
  await s.serve("bank");
  expect(await s.reaches(asked, "a", "compensated")).toMatchObject({ failure: { code: "no" } });
});

test("a saga that is kept from timing out has its timers again once its signal has come", async () => {
  const s = await shop();
  await s.stop("bank");
  await s.client.start(brief, { id: "a", input: {} });
  await s.stopEngine();
  await s.startEngine();
  await s.problem(/bank.act has not been heard/);
  await s.client.signal(brief, "a", { name: "go", signalId: 1, data: {} });
  await s.reaches(brief, "a", "compensated");
});

test("a participant's other database does not speak for the one that is away, and a store that forgets does", async () => {
  const s = await shop();
  await Promise.all([s.stopEngine(), s.stop("bank")]);
  const serve = async (commands, store) => {
    const handlers = Object.fromEntries(Object.keys(commands).map((name) => [name, { run: none }]));
    const running = await startParticipants(await open(s.broker.url, [], timings), [
      implement(commands, store, handlers),
    ]);
    cleanUp(() => running.stop());
  };
  await serve(contract("bank", { other: any }), sqlite(openSqlite(Libsql, join(s.folder, "other.db"))));
  await s.startEngine();
  await s.witnessed(["stock"], () => s.client.start(order, { id: "new", input: {} }));
  await expect(s.once.cancel(order, "bare")).rejects.toThrow("bank.act has not been heard");
  await serve(contracts.bank, memory());
  expect(await s.client.cancel(order, "bare")).toMatchObject({ status: "compensated" });
  expect(await listLetters(s.bus, { open: true })).toEqual([]);
});

test("a verdict speaks for its witness only if it answers the new owner's attempt", async () => {
  const s = await shop();
  await s.stop("bank");
  const attempts = [];
  s.bus.subscribe("skald.cmd.bank.act", (message) => void attempts.push(message));
  const answer = ({ reply }) => s.bus.publish(reply, encode({ outcome: "done", output: {} }));
  await s.go("held");
  const former = await until("the attempt", () => attempts[0]);
  await s.stopEngine();
  await s.bus.flush();
  attempts.length = 0;
  await s.startEngine();
  await until("the new owner's attempt", () => attempts[0]);
  answer(former);
  await s.reaches(order, "held", "completed");
  await expect(s.once.cancel(order, "bare")).rejects.toThrow("bank.act has not been heard");
  s.bus.subscribe("skald.cmd.bank.act", answer);
  await s.client.start(order, { id: "new", input: {} });
  await s.go("new");
  await s.reaches(order, "new", "completed");
  expect(await s.once.cancel(order, "bare")).toMatchObject({ status: "compensated" });
});

test("a question that is too large for one message is asked in parts", async () => {
  const w = await world({ timings, stand: false, config: "max_payload: 64KB" });
  const names = ids(60, "command-with-quite-a-long-name-");
  const wide = contract("wide", Object.fromEntries(names.map((name) => [name, any])));
  const store = sqlite(openSqlite(Libsql, join(tempDir(), "wide.db")));
  const handlers = Object.fromEntries(names.map((name) => [name, { run: none }]));
  const running = await startParticipants(w.bus, [implement(wide, store, handlers)]);
  cleanUp(() => running.stop());
  const engine = await w.engine({ sagas: [order], partitions: 16 });
  const logs = [...engine.ownership.owned.values()].map(({ store }) => store.log);
  for (const round of ["a", "b"]) {
    const before = logs.map(({ lastSeq }) => lastSeq);
    await Promise.all(ids(200, round).map((id) => w.client.start(order, { id, input: {} })));
    await until("every watermark", () => logs.every((log, n) => log.checkpoint.witnesses?.[0][1]?.seq > before[n]));
  }
  expect(w.logs.filter(({ level }) => level >= 40)).toEqual([]);
});

test("a restore is noticed though what it took away had led to no command", async () => {
  const s = await shop();
  const restore = await s.backUp();
  await s.witnessed(["bank"], () => s.client.cancel(order, "bare"));
  await restore();
  await s.problem(/partition 0 is held/);
});

test("a participant's database that is restored is a dead letter until a person closes it", async () => {
  const s = await shop();
  const [file, backup] = ["bank.db", "backup.db"].map((name) => join(s.folder, name));
  await s.stop("bank");
  copyFileSync(file, backup);
  await s.serve("bank");
  await s.witnessed(["bank"], () => s.go("held"));
  await Promise.all([s.stop("bank"), s.stopEngine()]);
  for (const suffix of ["-wal", "-shm", ""]) rmSync(file + suffix, { force: true });
  copyFileSync(backup, file);
  await s.startEngine();
  await s.serve("bank");
  await s.problem(/the database of bank has lost writes/);
  expect(await listLetters(s.bus, { open: true })).toMatchObject([{ saga: "bank", cause: "databaseRestored" }]);
  await ask(s.bus, "skald.admin.close.bank", { id: "database", by: "test", reason: "audited" }, 10_000);
  await s.witnessed(["bank"], () => s.go("bare"));
  expect((await checkHealth(s.bus)).problems).toEqual([]);
});
