// How the barrier speaks to PostgreSQL through pg.
import { beforeAll, describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { event, implement, postgres, postgresStore } from "../../src/index.js";
import { pgAdapter } from "../../src/participants/stores/postgres.js";
import { findPgBouncer, startPgBouncer } from "../../tools/servers/pgbouncer.js";
import { cleanUp, describePostgres, type Postgres, startPostgres, until } from "../support/index.js";
import { openPool, postgresDatabase } from "./backends.js";
import { done, gate, message, shop, shopOn, short, undone } from "./fixtures.js";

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

  test("an outside call takes two round trips for its intent, and two for its verdict", async () => {
    const pool = openPool(await server.createDatabase(), { max: 1 });
    let trips = 0;
    pool.on("connect", (client) => client.connection.on("readyForQuery", () => trips++));
    const take = { outside: true, keyLifetime: "1h", run: () => done.output, undo() {} };
    const caller = implement(shop, postgres(pool), { take });
    await caller.handle("take", message("run", "first"));
    trips = 0;
    expect([await caller.handle("take", message("run")), trips]).toEqual([done, 4]);
  });

  test("an undo, a record and a recordUndo hold their claim, and take no round trip for it", async () => {
    const pool = openPool(await server.createDatabase(), { max: 1 });
    let trips = 0;
    pool.on("connect", (client) => client.connection.on("readyForQuery", () => trips++));
    const states = [];
    const look = async ({ tx, key }) => {
      states.push((await tx.query("SELECT state FROM skald_barrier WHERE key = $1", [key])).rows[0].state);
    };
    const run = () => done.output;
    const local = implement(shop, postgres(pool), { take: { run, undo: look } });
    const take = { outside: true, keyLifetime: "1h", run, undo() {}, record: look, recordUndo: look };
    const caller = implement(shop, postgres(pool), { take });
    const counted = async (participant, op, key) => {
      trips = 0;
      return [await participant.handle("take", message(op, key, op === "undo" ? { ran: true } : {})), trips];
    };
    await counted(local, "run", "a");
    await counted(caller, "run", "first");
    expect(await counted(local, "undo", "a")).toEqual([undone, 3]);
    expect(await counted(local, "undo", "a")).toEqual([undone, 2]);
    expect(await counted(caller, "run", "b")).toEqual([done, 5]);
    expect(await counted(caller, "undo", "b")).toEqual([undone, 7]);
    expect(states).toEqual(Array(4).fill("claimed"));
  });

  test.each([
    ["done", "undone", []],
    ["intent", "done", ["claimed"]],
  ])("an undo that waits while a rival takes its row from %s to %s goes by the latter", async (from, to, expected) => {
    const database = await open();
    const { db } = database;
    const states = [];
    const undo = async ({ tx }) => void states.push((await tx.query("SELECT state FROM skald_barrier")).rows[0].state);
    const { send } = shopOn(database, { undo });
    await send("run");
    await db.query("UPDATE skald_barrier SET state = $1", [from]);
    const rival = await db.connect();
    await rival.query(`BEGIN; UPDATE skald_barrier SET state = '${to}'`);
    const undoing = send("undo", "k", { ran: true });
    await until("the undo to wait", async () => (await db.query("SELECT FROM pg_locks WHERE NOT granted")).rowCount);
    await rival.query("COMMIT");
    rival.release();
    expect([await undoing, states]).toEqual([undone, expected]);
    expect((await db.query("SELECT state FROM skald_barrier")).rows).toEqual([{ state: "undone" }]);
  });

  describe("a command that waits for the pool", () => {
    const retry = expect.objectContaining({ outcome: "retry" });

    /** The handler of a key runs `first[key]` before it notes its effect. */
    async function queue(first = {}, settings = { max: 1 }, options = {}) {
      const database = await open();
      const pool = openPool(database.place, settings);
      const seen = { connections: 0, runs: [] };
      pool.on("connect", (client) => {
        seen.connections++;
        seen.client = client;
        // pg prints its deprecation warning in this case, but only once in a process.
        const { query } = client;
        client.query = (...parameters) => {
          seen.warned ||= client._queryQueue.length > 0;
          return query.apply(client, parameters);
        };
      });
      const run = async ({ key, tx }) => {
        seen.runs.push(key);
        await database.write(tx, key);
        await first[key]?.(tx);
        return done.output;
      };
      const { send } = shopOn(database, { run }, postgres(pool, options));
      await send("run", "warm");
      Object.assign(seen, { connections: 0, runs: [] });
      const all = async (...keys) => {
        const replies = await Promise.all(keys.map((key) => send("run", key)));
        expect(seen.warned).toBe(false);
        return replies;
      };
      const effects = async () => (await database.effects()).filter((key) => key !== "warm").sort();
      return { db: database.db, pool, seen, all, effects };
    }

    /** Holds up the COMMIT of the command "slow" until the function that it gives is called. */
    async function holdCommit(db) {
      await db.query(`CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql
          AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NEW; END';
        CREATE CONSTRAINT TRIGGER wait AFTER INSERT ON effects INITIALLY DEFERRED
          FOR EACH ROW WHEN (NEW.what = 'slow') EXECUTE FUNCTION wait()`);
      const holder = await db.connect();
      await holder.query("SELECT pg_advisory_lock(7)");
      return () => holder.release(true);
    }

    test("follows on the same connection, in a transaction of its own", async () => {
      const found = [];
      const look = async (tx) => {
        const { rows } = await tx.query("SELECT txid_current() AS id, current_setting('app.tenant', true) AS tenant");
        await tx.query("SET LOCAL app.tenant = 'mine'");
        found.push(rows[0]);
      };
      const keys = Array.from({ length: 40 }, (_, index) => `k${index}`);
      const { all, seen, effects, pool } = await queue(Object.fromEntries(keys.map((key) => [key, look])));
      const usesBefore = seen.client._poolUseCount;
      expect(await all(...keys)).toEqual(keys.map(() => done));
      expect([await effects(), pool.idleCount]).toEqual([keys.toSorted(), 1]);
      // Two, unless a commit is slow.
      const checkOuts = seen.client._poolUseCount - usesBefore;
      expect(checkOuts).toBeGreaterThan(1);
      expect(checkOuts).toBeLessThan(10);
      expect([new Set(found.map(({ id }) => id)).size, found.filter(({ tenant }) => tenant)]).toEqual([40, []]);
    });

    // The last one may meet the pool's end.
    const reset = (client) => client.query("RESET ALL").catch(() => {});
    function resetInConnect(pool) {
      const connect = pool.connect.bind(pool);
      pool.connect = async () => {
        const client = await connect();
        await reset(client);
        return client;
      };
    }

    test.each([
      ["on release", {}, (pool) => pool.on("release", (_, client) => reset(client))],
      ["on acquire", {}, (pool) => pool.on("acquire", reset)],
      ["in its own connect()", {}, resetInConnect],
      ["by maxUses", { maxUses: 1 }, () => {}],
    ])("sees no setting of the one before, if the pool resets sessions %s", async (_, settings, arrange) => {
      const tenants = [];
      const look = async (tx) => {
        tenants.push((await tx.query("SELECT current_setting('app.tenant', true) AS tenant")).rows[0].tenant || "none");
        await tx.query("SET app.tenant = 'mine'");
      };
      const { all, pool } = await queue({ a: look, b: look, c: look }, { max: 1, ...settings });
      arrange(pool);
      expect(await all("a", "b", "c")).toEqual([done, done, done]);
      expect(tenants).toEqual(["none", "none", "none"]);
    });

    test.each([
      ["a failed query that it caught", (tx) => tx.query("SELECT 1 / 0").catch(() => {})],
      ["a deferred constraint", (tx) => tx.query("INSERT INTO pairs VALUES (1), (1)")],
      ["a row that is gone", (tx) => tx.query("DELETE FROM skald_barrier WHERE key = 'bad'")],
    ])("is not harmed when the commit before it fails on %s", async (_, bad) => {
      const { all, seen, effects, db } = await queue({ bad });
      await db.query("CREATE TABLE pairs (id int UNIQUE INITIALLY DEFERRED)");
      expect(await all("a", "bad", "b", "c")).toEqual([done, retry, done, done]);
      expect([await effects(), seen.runs.sort(), seen.connections]).toEqual([[..."abc"], ["a", "b", "bad", "c"], 0]);
    });

    test("is not harmed when the connection dies in the commit before it", async () => {
      const { all, effects, db } = await queue();
      await db.query(`CREATE FUNCTION die() RETURNS trigger LANGUAGE plpgsql
          AS 'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()); PERFORM pg_sleep(5); RETURN NEW; END';
        CREATE CONSTRAINT TRIGGER die AFTER INSERT ON effects INITIALLY DEFERRED
          FOR EACH ROW WHEN (NEW.what = 'bad') EXECUTE FUNCTION die()`);
      expect([await all("bad", "a"), await effects()]).toEqual([[retry, done], ["a"]]);
    });

    test("leaves a commit that stalls, and still leaves the pool its spare connection", async () => {
      const [slow, other] = [gate(), gate()];
      const { all, effects, db, pool } = await queue({ slow: slow.pass, other: other.pass }, { max: 3 });
      const letCommit = await holdCommit(db);
      const [stalled, beside] = [all("slow"), all("other")];
      await Promise.all([slow.reached, other.reached]);
      const follower = all("a");
      slow.open();
      await vi.waitFor(async () => expect((await db.query("SELECT FROM pg_locks WHERE NOT granted")).rowCount).toBe(1));
      await db.query("SELECT pg_sleep(0.7)");
      expect(pool.totalCount).toBe(2);
      other.open();
      expect([await follower, await beside]).toEqual([[done], [done]]);
      letCommit();
      expect([await stalled, await effects()]).toEqual([[done], ["a", "other", "slow"]]);
      await vi.waitFor(() => expect(pool.idleCount).toBe(pool.totalCount));
      expect((await db.query("SELECT FROM pg_stat_activity WHERE state = 'idle in transaction'")).rowCount).toBe(0);
    });

    test("does not hold up the reply before it while it waits for a lock", async () => {
      const { all, effects, db } = await queue();
      const rival = await db.connect();
      await rival.query(`BEGIN; INSERT INTO skald_barrier (command, key, namespace, saga, saga_id, step, state, input, started_at)
        VALUES ('shop.take', 'b', '', '', '', '', 'claimed', '', 0)`);
      const [first, second] = [all("a"), all("b")];
      expect([await first, await effects()]).toEqual([[done], ["a"]]);
      rival.release(true);
      expect([await second, await effects()]).toEqual([[done], [..."ab"]]);
    });

    test("lets the application's own query have the connection first", async () => {
      const held = gate();
      const { all, seen, pool } = await queue({ a: held.pass });
      const replies = all("a", "b");
      await held.reached;
      const own = pool.query("SELECT 1").then(() => seen.runs.push("own"));
      held.open();
      await Promise.all([replies, own]);
      expect(seen.runs).toEqual(["a", "own", "b"]);
    });
  });

  test("complete() has a transaction of its own, since a shared one is repeated if its commit is in doubt", async () => {
    const clock = vi.spyOn(performance, "now").mockReturnValue(performance.now());
    cleanUp(() => clock.mockRestore());
    const pool = openPool(await server.createDatabase());
    const take = { outside: true, keyLifetime: "1h", run: ({ pending }) => pending(), undo() {} };
    const caller = implement(shop, postgres(pool, { shareTransactions: true }), { take });
    const commits = async () =>
      (await pool.query("SELECT DISTINCT xmin::text FROM skald_barrier WHERE key <> 'first'")).rowCount;
    await caller.handle("take", message("run", "first"));
    await Promise.all([..."abc"].map((key) => caller.handle("take", message("run", key))));
    expect(await commits()).toBe(1);
    const completions = await Promise.all([..."abc"].map((key) => caller.complete("take", key, done)));
    expect([completions.map(({ stored }) => stored), await commits()]).toEqual([[true, true, true], 3]);
  });

  test("a group that finds no connection in time fails its work, which does not wait a second time", async () => {
    const pool = openPool(await server.createDatabase(), { max: 1 });
    const store = postgres(pool, { shareTransactions: true, timeout: "100ms" });
    const taken = await pool.connect();
    cleanUp(() => taken.release());
    const failures = [1, 2].map(() => store.transaction(() => {}, { idempotent: true }).catch((error) => error));
    const [first, second] = await Promise.all(failures);
    expect(first.message).toContain("the pool of 1 connections is used up");
    expect(second).toBe(first);

    // That of a handler's other store is the handler's own failure.
    const other = postgres(openPool(await server.createDatabase()), { shareTransactions: true });
    const works = [() => Promise.reject(first), () => "unharmed"];
    const outcomes = works.map((work) => other.transaction(work, { idempotent: true }).catch((error) => error));
    expect(await Promise.all(outcomes)).toEqual([first, "unharmed"]);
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
