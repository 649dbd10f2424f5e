import Database from "libsql";
import { expect, test } from "vitest";
import { z } from "zod";
import { contract, implement, sqlite, startEngine, startParticipants } from "../../../src/index.js";
import { askEnded } from "../../../src/participants/barrier/ended.js";
import { decode, encode } from "../../../src/transport/codec.js";
import { nap } from "../../actors/sagas.js";
import { busOn } from "../../participants/fixtures.js";
import { cleanUp, skald, startBroker } from "../../support/index.js";

async function scene(namespace = "skald-verify") {
  const broker = await startBroker();
  const { url } = broker;
  const bus = await busOn(broker, { namespace });
  const flags = ["-s", url, "--namespace", namespace, "--input", "{}", "--prunes-within", "1500ms", "--json"];
  const run = () => skald(["verify-participant", "shop.take", ...flags]).finished();
  const verify = async () => {
    const { code, stdout } = await run();
    const { broken, left, findings } = JSON.parse(stdout);
    return { code, broken, left, pruning: findings.slice(-4).map(({ result }) => result) };
  };
  return { bus, run, verify };
}

/** A participant whose barrier is right but for one flaw in its pruning, or none. */
async function homemade(bus, flaw?: string) {
  const rows = new Map();
  const shop = { taken: 0, heard: 0 };
  let horizon = 0;
  const decide = ({ op, key, id, ran, position }) => {
    const row = rows.get(key);
    if (!row && (ran || position?.seq < horizon)) return { outcome: "retry" };
    if (!row) rows.set(key, { id, position, outcome: op === "run" ? "done" : "fenced" });
    if (!row && op === "run") shop.taken++;
    if (!row && op === "run" && position && flaw === "it keeps no horizon, and defers") return { outcome: "retry" };
    if (op !== "undo") return { outcome: rows.get(key).outcome };
    if (row?.outcome === "done") shop.taken--;
    rows.get(key).outcome = "fenced";
    return { outcome: "done" };
  };
  bus.subscribe(bus.subjects.command("shop", "take"), (request) => {
    shop.heard++;
    bus.respond(request, encode(decide(decode(request.data))));
  });
  const prune = async (key, row) => {
    const { ended, positions } = await askEnded(bus, "skald-verify", [row.id], []);
    const [head] = positions;
    const isMaker = head.namespaceId === row.position.namespaceId || flaw === "it believes any namespace";
    const hasEnded = (ended.has(row.id) && isMaker) || flaw === "it prunes by age";
    if (row.markedAt && (hasEnded || flaw === "it asks only once")) {
      if (!flaw?.startsWith("it keeps no horizon")) horizon = Math.max(horizon, row.markedAt);
      rows.delete(key);
    } else row.markedAt = hasEnded ? head.seq : undefined;
  };
  const timer = setInterval(() => {
    for (const [key, row] of rows) if (row.position && flaw !== "never") prune(key, row).catch(() => {});
  }, 100);
  cleanUp(() => clearInterval(timer));
  await bus.flush();
  return shop;
}

test.each([
  ["it prunes by age", "prune-live"],
  ["it believes any namespace", "prune-maker"],
  ["it asks only once", "prune-asks-again"],
  ["it keeps no horizon", "prune-horizon"],
  ["it keeps no horizon, and defers", "prune-horizon"],
])("when %s, a participant breaks %s, and what ran is undone", async (flaw, rule) => {
  const { bus, verify } = await scene();
  const shop = await homemade(bus, flaw);
  const { code, broken, left } = await verify();
  expect([code, broken[0], left, shop.taken]).toEqual([1, rule, [], 0]);
});

test.each([
  ["prunes rightly", undefined, "kept"],
  ["never prunes", "never", "skipped"],
])("a participant that %s passes", async (_, flaw, horizon) => {
  const { bus, verify } = await scene();
  await homemade(bus, flaw);
  expect(await verify()).toEqual({ code: 0, broken: [], left: [], pruning: ["kept", "kept", "kept", horizon] });
});

test("Skald's own barrier keeps the rules of pruning, also when it is tried a second time", async () => {
  const { bus, verify } = await scene();
  const commands = contract("shop", { take: { input: z.object({}), output: z.object({}), undoable: true } });
  const shop = implement(commands, sqlite(new Database(":memory:")), { take: { run: () => ({}), undo() {} } });
  const running = await startParticipants(bus, [shop], { keepRowsFor: 50, pruneEvery: 50 });
  cleanUp(() => running.stop());
  const passed = { code: 0, broken: [], left: [], pruning: Array(4).fill("kept") };
  expect([await verify(), await verify()]).toEqual([passed, passed]);
});

test.each([
  ["in another namespace", "skald", false],
  ["where an engine has run", "skald-verify", true],
])("it sends no made-up position %s", async (_, namespace, hasEngine) => {
  const { bus, run } = await scene(namespace);
  if (hasEngine) await (await startEngine(bus, { sagas: [nap], partitions: 1 })).stop();
  const shop = await homemade(bus);
  expect(await run()).toMatchObject({ code: 2, stderr: expect.stringContaining("plays the engine") });
  expect(shop.heard).toBe(0);
});
