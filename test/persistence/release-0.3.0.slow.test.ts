// What Skald 0.3.0 left on a nats-server that was killed: the broker's own files, and the SQLite databases.
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import * as library from "skald-sagas";
import { afterEach, expect, test, vi } from "vitest";
import { readJournal } from "../../src/operator/journal.js";
import { readKeyUse } from "../../src/operator/key-use.js";
import { listSagas } from "../../src/operator/list.js";
import { capturedLogger } from "../participants/fixtures.js";
import { cleanUp, skald, startBroker, tempDir, until } from "../support/index.js";
import * as sample from "./samples/release-0.3.0/app.mjs";

const { century, engineOptions, erasure, inputOf, keysOf, migration, openApp, participantOptions, retryRequest } =
  sample;
const endedBefore = ["early", "beside-1", "beside-2", "beside-3", "beside-4", "fallback", "unheard", "unarchived"];
const goingOn = ["waiting-approved", "waiting-migrated", "fallback-paying", "stuck", "delayed"];
const undone = ["fraud", "fraud-undoing", "waiting-cancelled"];
const ofVersion1 = ["early", "waiting-approved"];
const mails = ["early", "unhandled", "unsent", "failing-retry", "failing-letter"];
const delays = { delayed: "20s", "delayed-long": century };
const paidBy = (id) => (id.startsWith("fallback") ? "card" : "wallet");

const allDueBy = Date.parse("2027-01-01T06:02Z");
const realNow = Date.now;
afterEach(() => vi.restoreAllMocks());

test.each([
  ["clear", 0],
  ["keyed", 0],
  ["clear", 10],
  ["keyed", 10],
])("the %s data of 0.3.0 opens whole and goes on, with the clock %i years ahead", async (namespace, years) => {
  const aheadMs = Math.max(0, allDueBy - realNow()) + years * 365 * 86_400_000;
  vi.spyOn(Date, "now").mockImplementation(() => realNow() + aheadMs);
  const folder = tempDir();
  execFileSync("tar", ["-xzf", join(import.meta.dirname, "samples/release-0.3.0/data.tar.gz")], { cwd: folder });
  const broker = await startBroker({ dataDir: join(folder, "nats") });
  const { lines, logger } = capturedLogger();
  const open = async (keys) => {
    const bus = await library.connect({ server: broker.url, namespace, keys, logger, wait: true });
    cleanUp(() => bus.close());
    return bus;
  };
  const keys = keysOf[namespace];
  const command = (...args) =>
    skald([...args, "--server", broker.url, "--namespace", namespace], { env: { SKALD_KEYS: keys } }).finished();
  const bus = await open(keys);
  const app = openApp(library, join(folder, namespace), false);
  const startEngine = async (on) => {
    const engine = await library.startEngine(on, { sagas: app.orders, ...engineOptions });
    cleanUp(() => engine.stop());
    return engine;
  };

  // An operator may look before any engine has run.
  const { rows } = await listSagas(bus, { statuses: ["running"] }, 20);
  expect(Object.fromEntries(rows.map(({ id, version, step }) => [id, `${version} ${step}`]))).toEqual({
    "waiting-approved": "1 approval",
    "waiting-cancelled": "1 approval",
    "waiting-migrated": "2 approval",
    "fallback-paying": "2 payment.card",
    delayed: "2 (start)",
    "delayed-long": "2 (start)",
  });
  const eventOf = async (id, type) => (await readJournal(bus, "order", id)).events.find((each) => each.type === type);
  expect(await eventOf("waiting-migrated", "migrated")).toMatchObject({ version: 2, ...migration });
  expect(await eventOf("stuck", "intervened")).toMatchObject({ action: "retry", ...retryRequest });
  expect(await eventOf("erased", "erased")).toMatchObject(erasure);
  const archivedUnder = (await readKeyUse(bus)).keys.filter(({ stored }) => stored.archive).map(({ id }) => id);
  expect(archivedUnder).toEqual([...bus.keys.ids, ""]);
  if (keys) await expect(startEngine(await open(undefined))).rejects.toThrow(`with key ${bus.keys.current}`);

  const client = library.createClient(bus, { retryFor: "60s" });
  const run = (id) => client.run("order", { id, input: inputOf(id), ref: `ref ${id}`, delay: delays[id] });
  const expectEnded = async (ids, status) => {
    for (const id of ids) {
      const again = await run(id);
      expect(again, id).toMatchObject({ created: false, status });
      if (status === "completed") expect(again.output, id).toStrictEqual({ ...inputOf(id), by: paidBy(id) });
      if (id.startsWith("fraud"))
        expect(again.failure, id).toEqual({ step: "screening", code: "fraud", data: { score: 95 } });
    }
    await expect(run("erased")).rejects.toMatchObject({ code: "conflict" });
    const erased = await client.get("order", "erased");
    expect([erased.status, typeof erased.erasedAt, erased.output]).toEqual(["completed", "number", undefined]);
  };
  const first = await startEngine(await open(keys));
  await expectEnded(endedBefore, "completed");

  const participants = await library.startParticipants(bus, [app.shop, app.mail], participantOptions);
  cleanUp(() => participants.stop());
  // That request was carried out, and the saga got stuck again.
  expect((await client.retry("order", "stuck", retryRequest)).receipt.result).toBe("applied");
  expect(await client.get("order", "stuck")).toMatchObject({ status: "stuck", step: "ship" });
  await client.retry("order", "stuck");
  for (const id of ["waiting-approved", "waiting-migrated"])
    await client.signal("order", id, { name: "approval", signalId: 1, data: {} });
  expect(await client.get("order", "delayed-long")).toMatchObject({ status: "running", step: "(start)" });
  for (const id of ["waiting-cancelled", "delayed-long"]) await client.cancel("order", id);
  expect((await command("retry", "--events", "--all", "--yes")).code).toBe(0);
  await expectEnded(goingOn, "completed");
  await expectEnded([...undone, "delayed-long"], "compensated");
  await run("new");

  const completed = [...endedBefore, ...goingOn, "new"];
  const expected = [
    ...[...completed, "erased"].flatMap((id) => [
      `hold ${id}`,
      `${paidBy(id) === "card" ? "charge" : "debit"} ${id}`,
      ...(ofVersion1.includes(id) ? [] : [`gift ${id}`]),
      `ship ${id}`,
      `ended ${id} completed`,
    ]),
    ...undone.flatMap((id) => [`hold ${id}`, `release ${id}`, `ended ${id} compensated`]),
    "ended delayed-long compensated",
    ...["alarm stuck", "alarm stuck"],
    ...mails.map((id) => `mail ${id}`),
  ].sort();
  await expect.poll(() => app.effects().sort(), { timeout: 60_000 }).toEqual(expected);

  await first.stop();
  await broker.restart();
  await startEngine(await open(keys));
  await expectEnded(completed, "completed");
  await expectEnded([...undone, "delayed-long"], "compensated");
  expect(app.effects().sort()).toEqual(expected);
  expect(lines.filter(({ level }) => level >= 50)).toEqual([]);
  await until("health", async () => (await command("status")).code === 0);
});
