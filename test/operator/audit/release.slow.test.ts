import { cpSync } from "node:fs";
import { expect, test } from "vitest";
import { audit, createClient } from "../../../src/index.js";
import { findHeld } from "../../../src/operator/held.js";
import { planRelease, release } from "../../../src/operator/release.js";
import { prune } from "../../../src/participants/barrier/pruning.js";
import { api } from "../../../src/transport/jetstream/api.js";
import { skald, startBroker, tempDir, until } from "../../support/index.js";
import { briefly, openShop, order, serveShop } from "./bank.js";

const ids = (prefix, count) => Array.from({ length: count }, (_, index) => `${prefix}${index}`);
const allHeld = (bus, count = 2) =>
  until("the partitions to be held", async () => (await findHeld(bus)).length === count);

/** Runs the shop on a broker with this folder, and stops both. */
async function during(shop, dataDir, work, options = {}) {
  const broker = await startBroker({ dataDir });
  const served = await serveShop(shop, broker.url, options);
  await work(served);
  await served.stop();
  await broker.stop();
}

async function releaseAll(bus, without = []) {
  const { partitions, witnessed } = await planRelease(bus, "all", without);
  for (const each of partitions) await release(bus, each, { by: "ops", reason: "restored", witnessed });
}

test("after a restore from an older copy: held, audited, released, and no money moves twice", async () => {
  const shop = openShop();
  const [live, backup] = [tempDir(), tempDir()];
  const [paid, lost] = [ids("paid", 4), ids("lost", 6)];
  await during(shop, live, async ({ buy }) => {
    await buy("old");
    for (const id of ["waiting", "cancelled", ...paid]) await buy(id, { waits: true });
  });
  cpSync(live, backup, { recursive: true });
  await during(shop, live, async ({ buy, client }) => {
    for (const id of paid) await client.signal(order, id, { name: "go", signalId: 1, data: {} });
    await client.cancel(order, "cancelled");
    for (const id of ["cancelled", ...paid]) await client.outcome(order, id);
    for (const id of lost) await buy(id);
  });
  const before = structuredClone(shop.effects);

  const { url } = await startBroker({ dataDir: backup });
  const { bus, client, buy, running, start, stop } = await serveShop(shop, url);
  const once = createClient(bus, { retryFor: 0 });
  await allHeld(bus);
  await expect(once.start(order, { id: lost[0], input: {} })).rejects.toMatchObject({ code: "unavailable" });
  await expect(once.cancel(order, paid[0])).rejects.toMatchObject({ code: "unavailable" });
  const report = await audit(bus);
  expect(briefly(report)).toEqual([
    "journalBehind cancelled",
    ...lost.map((id) => `noSaga ${id}`),
    ...paid.map((id) => `journalBehind ${id}`),
  ]);
  expect(report).toMatchObject({ clean: false, held: [{ partition: 0 }, { partition: 1 }] });
  expect(report.findings[0].advice).toContain("skald release");

  await running.bank.stop();
  await expect(planRelease(bus, "all")).rejects.toThrow(/bank cannot be asked.*--without bank/);
  await start("bank");
  const command = (...args) => skald(["release", ...args, "--reason", "restored", "-s", url]).finished();
  expect(await command("--all")).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/order\/lost\d[\s\S]*add --yes/),
  });
  await allHeld(bus);
  expect(await command("--all", "--yes")).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("2 of 2 partitions released, and 11 sagas stuck"),
  });

  for (const id of lost) expect(await buy(id)).toMatchObject({ status: "stuck", created: false });
  for (const id of ["cancelled", ...paid]) expect(await client.get(order, id)).toMatchObject({ status: "stuck" });
  await expect(once.cancel(order, paid[0])).rejects.toMatchObject({ code: "conflict" });
  expect(await buy("old")).toMatchObject({ status: "completed", created: false });
  expect(shop.effects).toEqual(before);
  await client.signal(order, "waiting", { name: "go", signalId: 1, data: {} });
  expect((await client.outcome(order, "waiting")).status).toBe("completed");
  expect(await audit(bus)).toMatchObject({ clean: true });

  await stop();
  const next = await serveShop(shop, url);
  for (const id of ids("new", 6)) expect((await next.buy(id)).status).toBe("completed");
  expect((await next.buy(lost[0])).status).toBe("stuck");
  await expect(planRelease(next.bus, 0)).rejects.toThrow("no running engine holds a partition");
});

test("a wiped broker is held although its partitions differ, and the old rows are never pruned on its word", async () => {
  const shop = openShop();
  const sold = ids("sold", 700);
  await during(shop, tempDir(), ({ buy }) => Promise.all(sold.map((id) => buy(id))));
  const { url } = await startBroker();
  const { bus, buy } = await serveShop(shop, url, { partitions: 1 });
  await allHeld(bus, 1);
  expect(await audit(bus, { limit: 0 })).toMatchObject({ counts: { noSaga: 700 }, findings: [] });
  await releaseAll(bus);
  const again = await Promise.all(sold.map((id) => buy(id)));
  expect(again.filter(({ status, created }) => status !== "stuck" || created)).toEqual([]);
  expect((await buy("new")).status).toBe("completed");
  expect([...shop.effects.values()].filter((effects) => effects.join() !== "hold,pay")).toEqual([]);
  for (const _ of [1, 2]) await prune(bus, shop.participants.bank, { keepMs: 0 });
  expect(shop.dbs.bank.prepare("SELECT count(*) AS n FROM skald_barrier WHERE saga_id != 'new'").all()).toEqual([
    { n: 700 },
  ]);
});

test("a participant that was away when the engine started holds the partition before it runs a command", async () => {
  const shop = openShop();
  await during(shop, tempDir(), ({ buy }) => buy("sold"));
  const { url } = await startBroker();
  const { bus, client, start } = await serveShop(shop, url, { only: [], partitions: 1 });
  await client.start(order, { id: "sold", input: {} });
  await Promise.all([start("stock"), start("bank")]);
  await allHeld(bus, 1);
  expect(briefly(await audit(bus))).toEqual(["secondRun sold"]);
  await releaseAll(bus);
  expect([(await client.outcome(order, "sold")).status, shop.effects.get("sold")]).toEqual(["stuck", ["hold", "pay"]]);
});

test("with no engine, it finds the sagas of a purged log", async () => {
  const { url } = await startBroker();
  const { bus, buy, engine } = await serveShop(openShop(), url, { partitions: 1 });
  await buy("waiting", { waits: true });
  await engine.stop();
  expect(await audit(bus)).toMatchObject({ clean: true, sagas: 1 });
  await api(bus, "STREAM.PURGE.skald_log_0");
  const report = await audit(bus);
  expect([briefly(report), report.losses]).toEqual([["noSaga waiting"], [expect.stringContaining("skald_log_0")]]);
});

test("in a held partition, a saga that has passed the retention is told from one that was forgotten", async () => {
  const shop = openShop();
  const [live, backup] = [tempDir(), tempDir()];
  const options = { partitions: 1, retention: "1s" };
  const expired = (bus, left) => until("the expiry", async () => (await audit(bus)).sagas === left);
  await during(shop, live, ({ bus, buy }) => buy("expired").then(() => expired(bus, 0)), options);
  cpSync(live, backup, { recursive: true });
  const forget = async ({ bus, buy }) => {
    await buy("forgotten", { waits: true });
    await buy("later");
    await expired(bus, 1);
  };
  await during(shop, live, forget, options);
  const { bus } = await serveShop(shop, (await startBroker({ dataDir: backup })).url, options);
  await allHeld(bus, 1);
  expect(briefly(await audit(bus))).toEqual(["noSaga forgotten", "noSaga later"]);
});
