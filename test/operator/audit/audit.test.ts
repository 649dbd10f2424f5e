import fc from "fast-check";
import { beforeAll, expect, test } from "vitest";
import { commandKey } from "../../../src/core/command-key.js";
import { audit, saga } from "../../../src/index.js";
import { journalFaults } from "../../../src/operator/audit/compare.js";
import { Grouping } from "../../../src/operator/audit/grouping.js";
import { readJournal } from "../../../src/operator/journal.js";
import { prune } from "../../../src/participants/barrier/pruning.js";
import { type Broker, skald, startBroker, until } from "../../support/index.js";
import { briefly, openShop, order, serveShop } from "./bank.js";

let broker: Broker;
let namespaces = 0;
beforeAll(async () => {
  broker = await startBroker();
});

async function stage(options = {}) {
  const shop = openShop();
  const namespace = `n${namespaces++}`;
  const served = await serveShop(shop, broker.url, { namespace, ...options });
  const command = (...args) => skald(["audit", "-s", broker.url, "--namespace", namespace, ...args]).finished();
  /** A command that no engine sent. */
  const forge = (name, op, key, id, step) =>
    shop.participants[name].handle(step, { op, key, saga: "order", id, step, attempt: 1, input: {} }, { namespace });
  const runOf = (id) =>
    shop.dbs.stock.prepare("SELECT key FROM skald_barrier WHERE saga_id = ?").all(id)[0].key.slice(0, -5);
  return { ...shop, ...served, command, forge, runOf };
}

test("it finds each kind of disagreement, and says what to do", async () => {
  const { bus, buy, dbs, forge, runOf, command } = await stage();
  for (const id of ["fine", "row-lost", "twice"]) await buy(id);
  for (const id of ["declined", "stands", "charged"]) await buy(id, { declined: true });
  for (const id of ["waiting", "paid-unknown", "undone-unknown", "live-row-lost"]) await buy(id, { waits: true });
  dbs.bank.exec("DELETE FROM skald_barrier WHERE saga_id = 'row-lost'");
  dbs.stock.exec("DELETE FROM skald_barrier WHERE saga_id = 'live-row-lost'");
  dbs.stock.exec("UPDATE skald_barrier SET state = 'done' WHERE saga_id = 'stands'");
  dbs.bank.exec("UPDATE skald_barrier SET state = 'done' WHERE saga_id = 'charged'");
  await forge("bank", "run", "other-pay", "orphan\u202e", "pay");
  await forge("bank", "run", "earlier-pay", "twice", "pay");
  await forge("bank", "run", `${runOf("paid-unknown")}-pay`, "paid-unknown", "pay");
  await forge("stock", "undo", `${runOf("undone-unknown")}-hold`, "undone-unknown", "hold");

  const report = await audit(bus);
  expect(briefly(report)).toEqual([
    "effectStands charged",
    "noRow live-row-lost",
    "noSaga orphan\u202e",
    "journalBehind paid-unknown",
    "noRow row-lost",
    "effectStands stands",
    "secondRun twice",
    "journalBehind undone-unknown",
  ]);
  expect(report.findings[2].steps).toEqual([{ step: "pay", command: "bank.pay", key: "other-pay", row: "done" }]);
  const [text, json] = await Promise.all([command(), command("--json", "--limit", "2")]);
  expect(text.code).toBe(1);
  expect(text.stdout).toContain("order/orphan\\u202e: it has no journal, but pay is done at bank.pay\nWhat to do");
  expect(text.stdout).toContain("its journal is compensated and has hold as undone, but stock.hold has it as done");
  expect(json.code).toBe(1);
  expect(JSON.parse(json.stdout)).toMatchObject({ clean: false, total: 8, findings: [{}, {}], counts: { noRow: 2 } });
});

test("an undo that finds no row leaves its saga stuck, and a verdict by hand ends the finding", async () => {
  const { bus, buy, dbs, client, effects } = await stage({ retryFor: 300 });
  await buy("a", { waits: true });
  dbs.stock.exec("DELETE FROM skald_barrier");
  await client.cancel(order, "a");
  expect(await client.outcome(order, "a")).toMatchObject({ status: "stuck", step: "hold" });
  expect(briefly(await audit(bus))).toEqual(["noRow a"]);
  await client.resolve(order, "a", { verdict: "done" });
  expect([(await audit(bus)).clean, effects.get("a")]).toEqual([true, ["hold"]]);
});

test("a step that took effect though it was resolved as failed is found, since its fallback has run too", async () => {
  const [hold, pay] = ["hold", "pay"].map((step) => order.paths.get(step).command);
  const either = saga("order", { version: 1, input: order.input })
    .firstOf("x", (first) =>
      first.pivot("main", pay, () => ({}), { timeout: 100, retryFor: 100 }).pivot("spare", hold, () => ({})),
    )
    .returns();
  const { bus, buy, client, start, participants, effects } = await stage({ sagas: [either], only: ["stock"] });
  expect(await buy("a")).toMatchObject({ status: "stuck", step: "x.main" });
  await client.resolve(either, "a", { verdict: "failed" });
  await client.outcome(either, "a");
  await start("bank");
  expect((await audit(bus)).clean).toBe(true);

  const [{ runId }] = (await readJournal(bus, "order", "a")).events;
  const late = { op: "run", key: commandKey(runId, "x.main"), saga: "order", id: "a", step: "x.main", attempt: 1 };
  await participants.bank.handle("pay", { ...late, input: {} }, { namespace: bus.subjects.namespace });
  expect([effects.get("a"), briefly(await audit(bus))]).toEqual([["hold", "pay"], ["effectStands a"]]);
});

test("a participant that cannot be asked is not checked, and the audit is not clean", async () => {
  const { bus, buy, dbs, running, start, command } = await stage();
  await buy("a");
  await running.bank.stop();
  const notChecked = [{ participant: "bank", reason: "no process answers for it" }];
  expect(await audit(bus)).toMatchObject({ clean: false, findings: [], checked: ["stock"], notChecked });
  const [plain, without] = await Promise.all([command(), command("--without", "bank")]);
  expect([plain.code, without.code]).toEqual([5, 0]);
  for (const { stdout } of [plain, without]) expect(stdout).toContain("Not checked: bank");
  await start("bank");
  dbs.bank.exec("DROP TABLE skald_barrier");
  const broken = [{ participant: "bank", reason: expect.stringContaining("no such table") }];
  expect(await audit(bus)).toMatchObject({ clean: false, findings: [], notChecked: broken });
});

test("rows whose saga has passed the retention are no finding, also when its id is used again", async () => {
  const { bus, buy, client } = await stage({ retention: "1s" });
  for (const id of ["once", "again"]) await buy(id);
  const gone = (id) =>
    client.get(order, id).then(
      () => false,
      ({ code }) => code === "notFound",
    );
  await until(
    "both to expire",
    async () => (await gone("once")) && (await gone("again")) && (await audit(bus)).sagas === 0,
  );
  await buy("again", { waits: true });
  expect(await audit(bus)).toMatchObject({ clean: true, sagas: 1, rows: 5 });
});

test("a journal whose rows have been pruned is no finding", async () => {
  const { bus, buy, participants } = await stage();
  await buy("a");
  await until("the rows to go", async () => {
    for (const participant of Object.values(participants)) await prune(bus, participant, { keepMs: 0 });
    return (await participants.bank.store.ledger.horizon(bus.subjects.namespace)).endedAt > 0;
  });
  await prune(bus, participants.stock, { keepMs: 0 });
  expect(await audit(bus)).toMatchObject({ clean: true, sagas: 1, rows: 0 });
});

test("two journals of one id are a second run, unless the first had passed the retention", () => {
  const run = (runId, startedAt, endedAt) => ({ runId, status: "completed", startedAt, endedAt, steps: [] });
  const kinds = (...runs) => journalFaults(runs, 100).map(({ kind }) => kind);
  expect(kinds(run("b", 109), run("a", 0, 10))).toEqual(["secondRun"]);
  expect(kinds(run("b", 110), run("a", 0, 10))).toEqual([]);
  expect(kinds(run("", 0))).toEqual(["unreadable"]);
});

test("grouping gives the same groups whatever goes through its file", async () => {
  const entry = fc.tuple(fc.oneof(fc.nat(300).map(String), fc.string({ unit: "binary" })), fc.nat());
  for (const entries of fc.sample(fc.array(entry, { minLength: 600, maxLength: 900 }), { seed: 3, numRuns: 2 })) {
    const wanted = new Map();
    for (const [key, value] of entries) wanted.set(key, [...(wanted.get(key) ?? []), value]);
    for (const maxBytes of [400, 5000, Infinity]) {
      const grouping = new Grouping(maxBytes);
      await grouping.add(entries);
      const groups = [];
      for await (const group of grouping.groups()) groups.push(group);
      await grouping.close();
      expect([groups.length, new Map(groups)]).toEqual([wanted.size, wanted]);
    }
  }
});
