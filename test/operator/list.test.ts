import { expect, test } from "vitest";
import { listLetters } from "../../src/operator/letters.js";
import { listSagas, noLimit } from "../../src/operator/list.js";
import { allStatuses } from "../../src/operator/statuses.js";
import { readLetters, storeLetter } from "../../src/persistence/dead-letters.js";
import { streamInfo } from "../../src/transport/jetstream/api.js";
import { until } from "../support/index.js";
import { ids, openMarket } from "./market.js";

const idsOf = ({ rows }) => rows.map(({ id }) => id);
const stores = (engine) => [...engine.ownership.owned.values()].map(({ store }) => store);
const flush = (engine) => Promise.all(stores(engine).map(({ archive }) => archive.flush()));

async function pagesOf(bus, filter, limit) {
  const found = [];
  let after: string | undefined;
  do {
    const page = await listSagas(bus, filter, limit, after);
    expect(page.rows.length).toBe(page.next ? limit : Math.min(limit, page.rows.length));
    found.push(...idsOf(page));
    after = page.next;
  } while (after);
  return found;
}

test("filters and pages give the same with two engines as with none, and reading writes nothing", async () => {
  // Small messages, so that one partition's rows take several answers.
  const world = await openMarket({ partitions: 2, broker: { config: "max_payload: 8KB" } });
  const { bus } = world;
  const second = await world.startEngine();
  await world.run("order", ids(40, "old"), { decline: true }, "R-1");
  await Promise.all([flush(world.engine), flush(second)]);
  await world.run("order", ids(10, "new"), { decline: true });
  await world.run("order", ids(90, "stuck"));
  await world.run("twin", ["twin"], {}, "R-1");
  await until("both twins", async () => (await listSagas(bus, { saga: "twin" }, 1)).rows[0].stuckSteps.length === 2);
  await world.client.start("market", { id: "waiting", input: {} });
  await world.reach("market", "waiting", "approval");
  await until("the letters", async () => (await listLetters(bus, {})).length === 92);

  const all = { statuses: allStatuses };
  const check = async () => {
    const whole = await listSagas(bus, all, noLimit);
    const kinds = idsOf(whole).map((id) => id.split("-")[0]);
    expect([...new Set(kinds)]).toEqual(["stuck", "twin", "waiting", "new", "old"]);
    expect([whole.total, new Set(idsOf(whole)).size]).toEqual([142, 142]);
    expect(await pagesOf(bus, all, 23)).toEqual(idsOf(whole));
    expect(await listSagas(bus, {}, 5)).toMatchObject({
      total: 92,
      groups: [{ saga: "order", status: "stuck", step: "shipment", count: 90 }, { saga: "twin" }, { saga: "market" }],
    });
    expect((await listSagas(bus, all, 100)).total).toBeUndefined();
    const found = async (filter) => idsOf(await listSagas(bus, { ...all, ...filter }, noLimit)).sort();
    expect(await found({ ref: "R-1" })).toEqual([...ids(40, "old"), "twin"]);
    expect(await found({ saga: "market" })).toEqual(["waiting"]);
    expect(await found({ step: "right" })).toEqual(["twin"]);
    expect(await found({ step: "payment" })).toEqual([...ids(10, "new"), ...ids(40, "old")]);
    expect(await found({ statuses: ["completed"] })).toEqual([]);
    expect(await found({ olderThanMs: 3_600_000 })).toEqual([]);
    expect(await found({ newerThanMs: 3_600_000 })).toHaveLength(142);
    expect(await found({ newerThanMs: 0 })).toEqual([]);
    expect((await listLetters(bus, { open: true })).filter(({ needsOperator }) => needsOperator)).toHaveLength(92);
    return whole;
  };
  const served = await check();
  await Promise.all([world.engine.stop(), second.stop()]);
  const streams = ["log_0", "log_1", "archive", "index", "deadletters", "catalog"];
  const heads = () => Promise.all(streams.map(async (name) => (await streamInfo(bus, `skald_${name}`)).state.last_seq));
  const before = await heads();
  const stored = await check();
  expect(stored.rows).toEqual(JSON.parse(JSON.stringify(served.rows)));
  expect([served.unserved, stored.unserved]).toEqual([[], [0, 1]]);
  expect(await heads()).toEqual(before);
});

test("a saga that is archived twice, and a letter that is stored twice, are each listed once", async () => {
  const world = await openMarket({ partitions: 1 });
  const { bus, engine } = world;
  await world.run("order", ["done"], { decline: true });
  const [{ archive, entries }] = stores(engine);
  const entry = entries.get("order/done");
  await archive.flush();
  archive.add(entry);
  await archive.flush();
  expect((await streamInfo(bus, "skald_archive")).state.messages).toBe(2);
  const listing = await listSagas(bus, { statuses: allStatuses }, 1);
  expect([idsOf(listing), listing.total, listing.next]).toEqual([["done"], 1, undefined]);

  await world.run("order", ["stuck"]);
  const [{ letter }] = await until("the letter", async () => (await readLetters(bus).next()).value);
  await storeLetter(bus, letter);
  await storeLetter(bus, { ...letter, letterId: "of-an-earlier-run", at: 1 });
  const states = async () => (await listLetters(bus, {})).map(({ state }) => state);
  expect(await states()).toEqual(["open", "closed"]);
  await world.client.resolve("order", "stuck", { verdict: "done", output: {} });
  await world.client.outcome("order", "stuck");
  expect(await states()).toEqual(["closed", "closed"]);
});

test("the partitions of an engine that has frozen are read from their logs", async () => {
  const world = await openMarket();
  await world.run("order", ids(40));
  await world.engine.stop();
  const frozen = world.spawn("serve", `${import.meta.dirname}/next-order.ts`, "--role", "engine");
  await frozen.printed('"serving"');
  frozen.freeze();
  const listing = await listSagas(world.bus, {}, noLimit);
  expect([idsOf(listing).sort(), listing.unserved.length]).toEqual([ids(40), 8]);
});
