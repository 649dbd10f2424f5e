import pg from "pg";
import { beforeAll, expect, test } from "vitest";
import { Databases } from "../../src/bookstore/databases.js";
import { leadsStraightToServer } from "../../src/bookstore/prepared-statements.js";
import { query, write } from "../../src/bookstore/sql.js";
import { findPgBouncer, startPgBouncer } from "../../tools/servers/pgbouncer.js";
import { cleanUp, describePostgres, type Postgres, startPostgres } from "../support/index.js";

const spec = { name: "tally", format: 1, create: (tx) => query(tx, "CREATE TABLE marks (n INTEGER PRIMARY KEY)") };
const prepared = "SELECT name FROM pg_prepared_statements WHERE name LIKE 'bookstore%'";

describePostgres("the bookstore's prepared statements", () => {
  let server: Postgres;
  beforeAll(async () => {
    server = await startPostgres();
  });

  async function inTransaction(work) {
    const databases = new Databases({ postgresUrl: await server.createDatabase() });
    cleanUp(() => databases.close());
    await databases.transaction(spec, work);
  }

  test("a plan that scans a small table is given up as the table grows", () =>
    inTransaction(async (tx) => {
      const find = async (count) => {
        for (let n = 0; n < count; n++) await query(tx, "SELECT n FROM marks WHERE n = ?", n);
      };
      const scans = () => query(tx, "SELECT seq_scan FROM pg_stat_xact_user_tables WHERE relname = 'marks'");
      await write(tx, "INSERT INTO marks VALUES (0)");
      await query(tx, "ANALYZE marks");
      await find(20);
      await write(tx, "INSERT INTO marks SELECT generate_series(1, 10000)");
      await find(20);
      const before = await scans();
      await find(20);
      expect(await scans()).toEqual(before);
      const kept = await query(tx, `${prepared} AND statement LIKE '%FROM marks%'`);
      expect(kept).toHaveLength(3);
    }));

  test("a session prepares only so many texts, and runs the rest all the same", () =>
    inTransaction(async (tx) => {
      for (let n = 0; n < 250; n++) expect(await query(tx, `SELECT ${n} + ? AS sum`, 1)).toEqual([{ sum: n + 1 }]);
      expect(await query(tx, prepared)).toHaveLength(200);
    }));

  test.runIf(process.env.CI || findPgBouncer())("a pooler is told from the server", async () => {
    const url = await server.createDatabase();
    const bouncer = await startPgBouncer(url, 2);
    cleanUp(bouncer.stop);
    const pools = [url, bouncer.url].map((connectionString) => new pg.Pool({ connectionString }));
    cleanUp(() => Promise.all(pools.map((pool) => pool.end())));
    expect(await Promise.all(pools.map(leadsStraightToServer))).toEqual([true, false]);
  });
});
