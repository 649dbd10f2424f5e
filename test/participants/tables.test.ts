import { readFileSync } from "node:fs";
import Libsql from "libsql";
import { beforeAll, expect, test } from "vitest";
import { postgres, sqlite, startMonitor, startParticipants } from "../../src/index.js";
import { migrationScript } from "../../src/participants/stores/migration-script.js";
import { tableNames } from "../../src/participants/stores/tables.js";
import {
  cleanUp,
  describePostgres,
  type Postgres,
  projectRoot,
  skald,
  startBroker,
  startPostgres,
  until,
} from "../support/index.js";
import { openPool, openSqlite } from "./backends.js";
import { busOn, done, shopOn } from "./fixtures.js";

const sample = (name) => readFileSync(`${projectRoot}test/persistence/samples/${name}`, "utf8");
const schemaOf = (db) =>
  db.prepare("SELECT name, sql FROM sqlite_schema WHERE name != 'skald_format' ORDER BY 1").all();
const unspaced = (rows) => JSON.stringify(rows).replace(/\\n| /g, "");

test("skald tables prints what a store makes by itself", async () => {
  const [migrated, made] = [openSqlite(Libsql), openSqlite(Libsql)];
  migrated.exec((await skald(["tables"]).finished()).stdout);
  await sqlite(made).events.open();
  expect(unspaced(schemaOf(migrated))).toBe(unspaced(schemaOf(made)));
  const formats = (db) => db.prepare("SELECT * FROM skald_format").all();
  expect(formats(migrated)).toEqual(formats(made));
  expect(() => migrationScript({ from: "barier=1" })).toThrow("the names are barrier");
  expect(() => migrationScript({ from: "barrier=9" })).toThrow("has format 9");
});

describePostgres("on PostgreSQL", () => {
  let server: Postgres;
  let roles = 0;
  beforeAll(async () => {
    server = await startPostgres();
  });

  /** A new database with its owner's pool, and an ordinary role. */
  async function withRole() {
    const url = await server.createDatabase();
    const owner = openPool(url);
    const role = `service${++roles}`;
    await owner.query(`CREATE ROLE ${role}; REVOKE CREATE ON SCHEMA public FROM PUBLIC`);
    return { owner, role, store: () => postgres(openPool(url, { options: `-c role=${role}` })) };
  }
  const effects = [];
  const shop = (store) => shopOn({ store, write: (_, what) => effects.push(what) });

  test("a role that may not create is not ready, names its grant, and is ready once it has it", async () => {
    const { owner, role, store } = await withRole();
    const monitor = await startMonitor();
    const running = await startParticipants(await busOn(await startBroker()), [shop(store())], { monitor });
    cleanUp(running.stop);
    const grant = `GRANT CREATE ON SCHEMA public TO ${role}`;
    expect(monitor.problems()).toEqual([expect.stringContaining(grant)]);
    await owner.query(grant);
    await until("readiness", () => monitor.problems().length === 0);
  });

  test("a role that may only read and write works on printed tables, and is told if it may not", async () => {
    const { owner, role, store } = await withRole();
    await owner.query(migrationScript({ grant: role }));
    await store().events.open();
    expect(await shop(store()).send("run")).toEqual(done);
    await owner.query(`REVOKE DELETE ON skald_outbox FROM ${role}`);
    await expect(store().rows.open()).rejects.toThrow(`DELETE ON skald_outbox TO ${role}`);
  });

  test("a role that may not upgrade is told so, and works after the printed upgrade", async () => {
    const { owner, role, store } = await withRole();
    await owner.query(`${sample("barrier-1.sql")}; GRANT ALL ON ALL TABLES IN SCHEMA public TO ${role}`);
    await expect(store().rows.open()).rejects.toThrow("may not make or upgrade");
    await owner.query(migrationScript({ from: "barrier=1", grant: role }));
    await store().events.open();
    expect(await shop(store()).send("run")).toEqual(done);
  });

  async function withSchemas() {
    const url = await server.createDatabase();
    const pool = openPool(url);
    await pool.query("CREATE SCHEMA a; CREATE SCHEMA b");
    const tablesIn = async (schema) =>
      (await pool.query("SELECT tablename FROM pg_tables WHERE schemaname = $1", [schema])).rows
        .map(({ tablename }) => tablename)
        .sort();
    const storeIn = (schema) => postgres(openPool(url, { options: `-c search_path=${schema},public` }));
    return { pool, tablesIn, storeIn };
  }

  test("each schema has its own tables, with public on the path", async () => {
    const { tablesIn, storeIn } = await withSchemas();
    effects.length = 0;
    for (const schema of ["public", "a", "b"]) {
      await storeIn(schema).events.open();
      expect(await shop(storeIn(schema)).send("run")).toEqual(done);
      expect(await tablesIn(schema)).toEqual([...tableNames].sort());
    }
    expect(effects).toHaveLength(3);
  });

  test("services that shared the tables of format 1 in public keep their rows, in any order of upgrades", async () => {
    const { pool, tablesIn, storeIn } = await withSchemas();
    await pool.query(sample("barrier-1.sql"));
    // Service a made the only outbox, in its own schema, and recorded it in public.
    await pool.query(`CREATE TABLE a.skald_outbox (id TEXT); CREATE TABLE a.skald_marks (name TEXT);
      INSERT INTO skald_format VALUES ('events', 1)`);
    const keysIn = async (schema) =>
      (await pool.query(`SELECT key, state FROM ${schema}.skald_barrier ORDER BY 1`)).rows;
    const before = await keysIn("public");
    for (const schema of ["b", "public", "a"]) {
      await storeIn(schema).events.open();
      expect([await tablesIn(schema), await keysIn(schema)]).toEqual([[...tableNames].sort(), before]);
    }
    expect(before.length).toBeGreaterThan(0);
  });
});
