import { statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Databases } from "../../src/bookstore/databases.js";
import { query } from "../../src/bookstore/sql.js";
import { cleanUp, tempDir } from "../support/index.js";

test("the bookstore makes its own checkpoints, and they keep the write-ahead log short", async () => {
  const dataDir = tempDir();
  const databases = new Databases({ dataDir });
  cleanUp(() => databases.close());
  const spec = { name: "tally", format: 1, create: (tx) => query(tx, "CREATE TABLE marks (n INTEGER)") };
  const logBytesAfter = async (count) => {
    for (let n = 0; n < count; n++)
      await databases.transaction(spec, (tx) => query(tx, "INSERT INTO marks VALUES (?)", n));
    return statSync(join(dataDir, "tally.db-wal")).size;
  };
  const first = await logBytesAfter(250);
  expect(await logBytesAfter(400)).toBeLessThan(first * 1.5);
  const ask = (sql) => databases.transaction(spec, (tx) => query(tx, sql));
  expect(await ask("PRAGMA wal_autocheckpoint")).toEqual([{ wal_autocheckpoint: 0 }]);
  expect(await ask("SELECT count(*) AS n FROM marks")).toEqual([{ n: 650 }]);
});
