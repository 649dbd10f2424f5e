import { expect, test } from "vitest";
import { Child } from "../../src/broker/child.js";
import { createClient } from "../../src/index.js";
import { cleanUp, describePostgres, projectRoot, skald, startBroker, startPostgres, until } from "../support/index.js";
import { openPool } from "./backends.js";
import { busOn } from "./fixtures.js";

const folder = `${projectRoot}examples/fastify-drizzle`;

describePostgres("the Fastify service", () => {
  test("an order and its saga exist together or not at all, wherever the service is killed", async () => {
    const [broker, database] = await Promise.all([startBroker(), startPostgres()]);
    const pool = openPool(database.url);
    const rows = async (text) => (await pool.query({ text, rowMode: "array" })).rows;
    const env = { ...process.env, DATABASE_URL: database.url, NATS_URL: broker.url, PORT: "0" };

    async function serve() {
      const child = new Child(process.execPath, [`${projectRoot}node_modules/jiti/lib/jiti-cli.mjs`, "server.ts"], {
        cwd: folder,
        env,
      });
      cleanUp(() => child.kill());
      await child.until("the service", () => child.stdout.includes("listening on"));
      const url = `${/http:\S+/.exec(child.stdout)[0]}/orders`;
      const headers = { "content-type": "application/json" };
      const order = async (id, quantity) =>
        (await fetch(url, { method: "POST", headers, body: JSON.stringify({ id, title: "Dune", quantity }) })).status;
      return { child, order, get: async (id) => (await fetch(`${url}/${id}`)).json() };
    }

    /** Kills the service while one of its statements waits for a table that the test has locked. */
    async function killAt(table, statement, { child }, cause) {
      const holder = await pool.connect();
      await holder.query(`BEGIN; LOCK TABLE ${table}`);
      const caused = cause().catch(() => "no answer");
      const waiting = `SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query ILIKE '${statement}%'`;
      await until(`"${statement}" to wait`, async () => (await rows(waiting)).length > 0);
      await child.kill();
      await holder.query("ROLLBACK");
      holder.release();
      return caused;
    }

    // With no engine yet, the starts of these are still in the outbox when the service dies.
    let service = await serve();
    expect([await service.order("early", 1), await service.order("too-many", 500)]).toEqual([202, 202]);
    // Between the order's row and the outbox's.
    const cut = killAt("skald_outbox IN SHARE MODE", "INSERT INTO skald_outbox", service, () =>
      service.order("cut", 2),
    );
    expect(await cut).toBe("no answer");
    expect(await rows("SELECT id FROM orders ORDER BY id")).toEqual([["early"], ["too-many"]]);

    // Inside the pivot's transaction.
    service = await serve();
    const engine = async () => {
      const args = ["serve", `${folder}/saga.ts`, "--role", "engine", "--partitions", "1", "-s", broker.url];
      await skald(args).printed('"serving"');
    };
    await killAt("stock", 'update "stock"', service, engine);

    service = await serve();
    expect([await service.order("late", 4), await service.order("late", 4), await service.order("", 1)]).toEqual([
      202, 202, 400,
    ]);
    const client = createClient(await busOn(broker));
    await until(
      "the orders to end",
      async () => (await rows("SELECT 1 FROM orders WHERE status = 'placed'")).length === 0,
    );
    const ids = ["early", "too-many", "late"];
    const ends = await Promise.all(
      ids.map(async (id) => [(await service.get(id)).status, (await client.outcome("fulfilment", id)).status]),
    );
    expect(ends).toEqual([
      ["confirmed", "completed"],
      ["refused", "compensated"],
      ["confirmed", "completed"],
    ]);
    await expect(client.get("fulfilment", "cut")).rejects.toMatchObject({ code: "notFound" });
    expect(await rows("SELECT copies FROM stock")).toEqual([[95]]);
    await service.child.stop();
    expect((await service.child.exited).code).toBe(0);
  }, 300_000);
});
