import { describe, expect, test, vi } from "vitest";
import { stageExample } from "../../test/support/example.js";
import { cleanUp, skald, until } from "../../test/support/index.js";
import open from "./app.js";
import { monthly, renewalV1 } from "./sagas.js";

const dayMs = 86_400_000;

async function stage() {
  const world = await stageExample("subscriptions", open);
  const charged = (provider) => world.rows(provider, "SELECT customer FROM charges ORDER BY customer").flat();
  const entries = (customer) =>
    world.rows("accounts", `SELECT what FROM entries WHERE customer = '${customer}'`).flat();
  const cli = (...args) => skald([...args, "-s", world.url, "--json"]);
  // The next month, whose 25th is always ahead.
  const tick = monthly.next(Date.now() + 60_000);
  const renew = (customer) =>
    world.client.start(renewalV1, { id: customer, input: { customer, cents: 900, month: tick.input.month } });
  return { ...world, charged, entries, cli, tick, renew };
}

describe("subscriptions", () => {
  test("a tick that falls in an outage bills each customer once, with the engine killed as it does", async () => {
    const { client, crash, crashAt, reach, charged, entries, cli, tick } = await stage();
    crashAt("run renewals");
    await crash({ downFor: tick.at - Date.now() + dayMs });
    await until("the tick", () => client.get("billing", tick.id));
    expect((await client.outcome("billing", tick.id)).output).toEqual({ count: 3 });
    const idOf = (customer) => `${customer}-${tick.input.month}`;
    for (const customer of ["c1", "c2"]) await reach(renewalV1, idOf(customer), "lateInMonth");
    expect((await client.outcome(renewalV1, idOf("c3"))).status).toBe("compensated");
    await crash();
    expect([charged("cards"), charged("debits"), entries("c3")]).toEqual([["c1"], ["c2"], ["invoiced", "unpaid"]]);
    const [listed] = JSON.parse((await cli("schedules").finished()).stdout);
    expect([listed.started.map(({ id }) => id), listed.skipped]).toEqual([[tick.id], []]);
  });

  test("the second provider charges once if the first declines or is silent, with the engine killed at each", async () => {
    const { client, crash, crashAt, stop, start, reach, charged, sent, renew } = await stage();
    crashAt("run payment.card", "run payment.debit");
    await renew("c2");
    await reach(renewalV1, "c2", "lateInMonth");
    await stop("cards");
    await renew("c1");
    await reach(renewalV1, "c1", "payment.card");
    crashAt("settle payment.card");
    await crash({ downFor: "1m" });
    await until("the settle", () => sent.includes("settle payment.card"));
    await start("cards");
    await reach(renewalV1, "c1", "lateInMonth");
    expect([charged("cards"), charged("debits")]).toEqual([[], ["c1", "c2"]]);
    await crash({ downFor: "60d" });
    expect((await client.outcome(renewalV1, "c1")).output).toEqual({ paidBy: "debit" });
  });

  test("sleeping renewals gain a step, with the engine killed in the middle of their migration", async () => {
    const { bus, client, crash, reach, rows, cli, renew, tick } = await stage();
    const ids = Array.from({ length: 30 }, (_, index) => `c1-${index}`);
    const input = { customer: "c1", cents: 900, month: tick.input.month };
    await Promise.all(ids.map((id) => client.start(renewalV1, { id, input })));
    await renew("c2");
    for (const id of [...ids, "c2"]) await reach(renewalV1, id, "lateInMonth");
    cleanUp(() => vi.unstubAllEnvs());
    vi.stubEnv("RENEWAL_VERSION", "2");
    await crash();

    const migrate = () =>
      cli("migrate", "renewal", "--from", "1", "--to", "2", "--reason", "reviews", "--yes").finished();
    let crashed: Promise<void> | undefined;
    const writes = bus.subscribe("skald.log.*", ({ data }) => {
      if (Buffer.from(data).includes("reviews")) crashed ??= crash();
    });
    await migrate();
    writes.unsubscribe();
    expect(crashed).toBeDefined();
    await crashed;
    expect((await migrate()).code).toBe(0);

    await cli("schedules", "pause", "monthly").finished();
    await crash({ downFor: new Date(`${tick.input.month}-26`) - Date.now() });
    for (const id of [...ids, "c2"])
      expect(await client.outcome(renewalV1, id)).toMatchObject({ status: "completed", version: 2 });
    expect(rows("accounts", "SELECT count(*) FROM entries WHERE what = 'asked'")).toEqual([[ids.length + 1]]);
  });
});
