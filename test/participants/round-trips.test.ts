// How the barrier speaks to PostgreSQL through pg.
import { beforeAll, expect, test } from "vitest";
import { z } from "zod";
import { event, postgres, postgresStore } from "../../src/index.js";
import { pgAdapter } from "../../src/participants/stores/postgres.js";
import { findPgBouncer, startPgBouncer } from "../../tools/servers/pgbouncer.js";
import { cleanUp, describePostgres, type Postgres, startPostgres } from "../support/index.js";
import { openPool, postgresDatabase } from "./backends.js";
import { done, shopOn, short, undone } from "./fixtures.js";

const prepared = "SELECT count(*)::int AS count FROM pg_prepared_statements";

describePostgres("the barrier on pg", () => {
  let server: Postgres;
  beforeAll(async () => {
    server = await startPostgres();
  });
  const open = async () => postgresDatabase(await server.createDatabase());

  test("a command takes one round trip before its handler's queries, and one after", async () => {
    const database = await open();
    const pool = openPool(database.place, { max: 1 });
    let trips = 0;
    pool.on("connect", (client) => client.connection.on("readyForQuery", () => trips++));
    const { send } = shopOn(database, {}, postgres(pool));
    await send("run", "first");
    trips = 0;
    expect([await send("run"), trips]).toEqual([done, 3]);
  });

  test("a session that has lost its prepared statements costs no attempt", async () => {
    const database = await open();
    const pool = openPool(database.place, { max: 1 });
    const { send } = shopOn(database, {}, postgres(pool));
    await send("run", "a");
    expect((await pool.query(prepared)).rows[0].count).toBeGreaterThan(0);
    await pool.query("DISCARD ALL");
    expect([await send("run", "b"), await database.effects()]).toEqual([done, ["take a", "take b"]]);
  });

  test("with an adapter that cannot drop a connection, a command that its group gave up on leaves no event", async () => {
    const database = await open();
    const pool = openPool(database.place);
    const store = postgresStore({ ...pgAdapter(pool, "test"), drop: undefined }, { shareTransactions: true });
    const Rang = event("Rang", z.object({}));
    const run = ({ key, publish }) => {
      if (key === "ringing") for (const _ of [1, 2, 3, 4]) publish(Rang, {});
      return done.output;
    };
    const { send } = shopOn(database, { run, publishes: [Rang] }, store);
    await send("run", "first");
    // The group's patience ends between two of the events.
    await pool.query(`CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_sleep(0.2); RETURN NEW; END';
      CREATE TRIGGER dawdle BEFORE INSERT ON skald_outbox FOR EACH ROW EXECUTE FUNCTION dawdle()`);
    expect(await Promise.all([send("run", "a"), send("run", "ringing")])).toEqual([done, done]);
    expect((await pool.query("SELECT id FROM skald_outbox")).rows).toHaveLength(4);
  });

  test.each([{ pipeline: true }, { query_timeout: 10_000 }, { binary: true }])(
    "a pool with %j works",
    async (settings) => {
      const database = await open();
      const { send } = shopOn(database, {}, postgres(openPool(database.place, settings)));
      expect([await send("run"), await send("run"), await send("undo")]).toEqual([done, done, undone]);
      expect(await database.effects()).toEqual(["take k", "return k"]);
    },
  );

  test.runIf(process.env.CI || findPgBouncer()).each([false, true])(
    "behind PgBouncer each effect lands once, and no session keeps anything (shareTransactions: %s)",
    async (shareTransactions) => {
      const database = await open();
      const bouncer = await startPgBouncer(database.place, 2);
      cleanUp(bouncer.stop);
      const pool = openPool(bouncer.url, { max: 6 });
      const { send } = shopOn(database, {}, postgres(pool, { shareTransactions }));
      const keys = Array.from({ length: 40 }, (_, index) => `k${index}`);
      const all = (op, count = 1) =>
        Promise.all(keys.map((key) => send(op, count > 1 ? `no-${key}` : key, { input: { count } })));
      expect(await Promise.all([all("run"), all("run"), all("run", 9)])).toEqual(
        [done, done, short].map((reply) => keys.map(() => reply)),
      );
      expect(await all("undo")).toEqual(keys.map(() => undone));
      expect((await database.effects()).sort()).toEqual(keys.flatMap((key) => [`take ${key}`, `return ${key}`]).sort());
      for (const _ of [1, 2]) {
        const { rows } = await pool.query(`SELECT current_setting('statement_timeout') AS timeout, (${prepared})`);
        expect(rows).toEqual([{ timeout: "0", count: 0 }]);
      }
    },
  );
});
