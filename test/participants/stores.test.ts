import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { z } from "zod";
import { contract, implement, postgres, sqlite } from "../../src/index.js";
import { describePostgres, type Postgres, startPostgres, tempDir, until } from "../support/index.js";
import {
  describeSqlStores,
  openPool,
  openSqlite,
  postgresDatabase,
  sql,
  sqliteDatabase,
  sqliteDrivers,
} from "./backends.js";
import { done, gate, message, shopOn } from "./fixtures.js";

describeSqlStores((open) => {
  test("of replicas that start at once with different keys, one is admitted", async () => {
    const database = await open();
    await database.store.rows.open();
    const replicas = Array.from({ length: 4 }, () => database.replica({ keys: randomBytes(32).toString("hex") }));
    const results = await Promise.allSettled(replicas.map(({ rows }) => rows.open()));
    const admitted = replicas.filter((_, index) => results[index].status === "fulfilled");
    const marks = await database.store.transaction((tx) => sql(tx, "SELECT token FROM skald_probe"));
    expect([admitted.length, marks]).toEqual([1, [{ token: `encrypted:${admitted[0].cipher.keys.current}` }]]);
  });

  test("an empty output is not encrypted, and does not count as a payload in the clear", async () => {
    const store = (await open()).replica({ keys: randomBytes(32).toString("hex") });
    const echo = contract("echo", { say: { input: z.any(), output: z.any() } });
    const participant = implement(echo, store, { say: { run: ({ input }) => input } });
    await participant.handle("say", message("run", "a", { input: {} }));
    await participant.handle("say", message("run", "b", { input: { secret: 1 } }));
    const rows = await store.transaction((tx) => sql(tx, "SELECT reply FROM skald_barrier ORDER BY key"));
    expect(rows.map(({ reply }) => reply.startsWith("encrypted:"))).toEqual([false, true]);
    await store.events.open();
    expect(await store.cipher.count()).toEqual({ [store.cipher.keys.current]: 1 });
  });

  test("an input that looks like the reply of an empty output is encrypted", async () => {
    const store = (await open()).replica({ keys: randomBytes(32).toString("hex") });
    const echo = contract("echo", { say: { input: z.any(), output: z.any(), undoable: true } });
    const participant = implement(echo, store, { say: { run: () => ({}), undo() {} } });
    await participant.handle("say", message("run", "a", { input: { outcome: "done", output: {} } }));
    await store.events.open();
    expect(await store.cipher.count()).toEqual({ [store.cipher.keys.current]: 1 });
  });

  test("replicas that start at once make the tables once", async () => {
    const database = await open();
    await Promise.all(Array.from({ length: 6 }, () => database.replica().rows.open()));
    const formats = await database.store.transaction((tx) => sql(tx, "SELECT * FROM skald_format"));
    expect(formats).toEqual([{ name: "barrier", version: 3 }]);
  });

  test("an unknown format is refused", async () => {
    const database = await open();
    await database.store.rows.open();
    await database.store.transaction((tx) => sql(tx, "UPDATE skald_format SET version = 4"));
    await expect(database.replica().rows.open()).rejects.toThrow("barrier has format 4");
    expect((await shopOn(database, {}, database.replica()).send("run")).outcome).toBe("retry");
  });

  test("the application's own transaction rolls back on a throw", async () => {
    const database = await open();
    const failing = database.store.transaction(async (tx) => {
      await database.write(tx, "half");
      throw new Error("broke");
    });
    await expect(failing).rejects.toThrow("broke");
    expect(await database.effects()).toEqual([]);
  });

  test("a hung handler is rolled back, and cannot write when it wakes", async () => {
    const database = await open();
    await database.store.rows.open();
    const held = gate();
    let woke: Promise<unknown>;
    const run = async ({ tx }) => {
      await database.write(tx, "early");
      woke = held.pass().then(() => database.write(tx, "late"));
      return woke;
    };
    const impatient = shopOn(database, { run }, database.replica({ timeout: 300 }));
    await until("the handler to hang and time out", async () => (await impatient.send("run")) && woke !== undefined);
    expect(await shopOn(database).send("run")).toEqual(done);
    held.open();
    await expect(woke).rejects.toThrow("this transaction has ended");
    expect(await database.effects()).toEqual(["take k"]);
  });

  test("a handler that ends the transaction itself is never answered as done, or run twice", async () => {
    const database = await open();
    const ending = (statement) => async (context) => {
      await database.write(context.tx, statement);
      // Behind the back of tx, which would refuse it.
      const { query, exec } = context.tx.constructor.prototype;
      if (query) await new Promise((resolve) => query.call(context.tx, statement, resolve));
      else exec.call(context.tx, statement);
      if (statement === "COMMIT") throw new Error("broke");
      return done.output;
    };
    expect((await shopOn(database, { run: ending("ROLLBACK") }).send("run", "a")).message).toContain("ROLLBACK");
    await shopOn(database, { run: ending("COMMIT") }).send("run", "b");
    for (const op of ["run", "undo"]) expect((await shopOn(database).send(op, "b")).message).toContain("unknown");
    await shopOn(database).send("run", "c");
    expect((await shopOn(database, { undo: ending("ROLLBACK") }).send("undo", "c")).message).toContain("ROLLBACK");
    for (const _ of [1, 2]) await shopOn(database, { undo: ending("COMMIT") }).send("undo", "c");
    expect(await database.effects()).toEqual(["COMMIT", "take c", "COMMIT"]);
  });

  test("tx refuses to begin or end a transaction, and takes savepoints", async () => {
    const database = await open();
    for (const statement of ["begin", " COMMIT", "ROLLBACK;"]) {
      await expect(database.store.transaction((tx) => sql(tx, statement))).rejects.toThrow("a transaction already");
    }
    await database.store.transaction(async (tx) => {
      await database.write(tx, "kept");
      await sql(tx, "SAVEPOINT mine");
      await database.write(tx, "dropped");
      await sql(tx, "ROLLBACK TO mine");
    });
    expect(await database.effects()).toEqual(["kept"]);
  });
});

describe.each(sqliteDrivers)("%s alone", (_, Driver) => {
  test("it is durable, and waits for other processes", async () => {
    const db = openSqlite(Driver);
    await sqlite(db).rows.open();
    const pragma = (name) => Object.values(db.prepare(`PRAGMA ${name}`).all()[0])[0];
    expect(["journal_mode", "synchronous", "busy_timeout"].map(pragma)).toEqual(["wal", 2, 5000]);
  });

  test("two stores on one handle never share a transaction", async () => {
    const file = join(tempDir(), "service.db");
    const database = await sqliteDatabase(Driver, file);
    const db = openSqlite(Driver, file);
    const stores = [sqlite(db), sqlite(db)];
    const run = async ({ key, tx }) => {
      database.write(tx, key);
      await new Promise(setImmediate);
      if (Number(key) % 3 === 0) throw new Error("broke");
      return done.output;
    };
    const keys = Array.from({ length: 60 }, (_, index) => String(index));
    await Promise.all(keys.map((key) => shopOn(database, { run }, stores[Number(key) % 2]).send("run", key)));
    expect((await database.effects()).sort()).toEqual(keys.filter((key) => Number(key) % 3 !== 0).sort());
  });

  test("a statement does not outlive its transaction", async () => {
    const { store } = await sqliteDatabase(Driver);
    const statement = await store.transaction((tx) => tx.prepare("INSERT INTO effects VALUES ('late')"));
    expect(() => statement.run()).toThrow("this transaction has ended");
  });

  test("a transaction inside another is refused, and one that the application began is left alone", async () => {
    const db = openSqlite(Driver);
    const store = sqlite(db);
    await expect(store.transaction(() => store.transaction(() => {}))).rejects.toThrow("inside another");
    db.exec("BEGIN");
    await expect(store.transaction(() => {})).rejects.toThrow("within a transaction");
    expect(db.inTransaction).toBe(true);
  });

  test("closing the database under a handler fails that command only", async () => {
    const db = openSqlite(Driver);
    const run = async () => {
      db.close();
      return done.output;
    };
    const { send } = shopOn({ store: sqlite(db) }, { run });
    expect([(await send("run")).outcome, (await send("run")).outcome]).toEqual(["retry", "retry"]);
    expect(() => sqlite(db)).toThrow("open database");
  });
});

describePostgres("PostgreSQL alone", () => {
  let server: Postgres;
  beforeAll(async () => {
    server = await startPostgres();
  });

  test("a slow handler holds up no other key", async () => {
    const database = await postgresDatabase(await server.createDatabase());
    const held = gate();
    const slow = shopOn(database, { run: () => held.pass().then(() => done.output) }).send("run", "slow");
    await held.reached;
    expect(await shopOn(database).send("run", "quick")).toEqual(done);
    held.open();
    expect(await slow).toEqual(done);
  });

  test("a crash of the server, under busy and idle connections, costs a retry", async () => {
    const database = await postgresDatabase(await server.createDatabase());
    const { send } = shopOn(database);
    await Promise.all([send("run", "a"), send("run", "a"), send("run", "a")]);
    const run = async ({ tx }) => {
      await database.write(tx, "half");
      await server.kill();
      return done.output;
    };
    expect((await shopOn(database, { run }).send("run")).outcome).toBe("retry");
    expect((await send("run")).outcome).toBe("retry");
    await server.restart();
    await until("the command to pass", async () => (await send("run")).outcome === "done");
    expect(await database.effects()).toEqual(["take a", "take k"]);
  });

  test("a failed query that the application swallows is not reported as committed", async () => {
    const { store } = await postgresDatabase(await server.createDatabase());
    await expect(store.transaction((tx) => tx.query("SELECT 1/0").catch(() => {}))).rejects.toThrow("rolled back");
  });

  test("replicas start at once under serializable isolation too", async () => {
    const url = await server.createDatabase();
    const options = "-c default_transaction_isolation=serializable";
    const stores = Array.from({ length: 6 }, () => postgres(openPool(url, { options })));
    await Promise.all(stores.map((store) => store.rows.open()));
    expect(await shopOn({ store: stores[0], write() {} }).send("run")).toEqual(done);
  });
});
