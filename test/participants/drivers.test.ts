// What only one driver can get wrong.
import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import Libsql from "libsql";
import pg from "pg";
import Cursor from "pg-cursor";
import { beforeAll, describe, expect, test } from "vitest";
import { postgres, sqlite } from "../../src/index.js";
import { refuseTransactionControl } from "../../src/participants/stores/sql-text.js";
import { describePostgres, type Postgres, projectRoot, startPostgres, until } from "../support/index.js";
import { openPool, openSqlite, postgresDatabase, sqliteDrivers } from "./backends.js";
import { capturedLogger, done, gate, shopOn, short } from "./fixtures.js";

const quiet = { logger: capturedLogger().logger };
const run = (database, handler, key = "k", options = quiet) =>
  shopOn(database, { run: handler }).send("run", key, {}, options);

test.each([
  ["postgres", "/* a /* nested */ comment */ commit", true],
  ["postgres", "SELECT E'\\''; COMMIT", true],
  ["postgres", "SELECT '\\'; COMMIT", true],
  ["postgres", "SELECT $1, $a$ $$ $a$;END", true],
  ["postgres", "SELECT a$b$c FROM t; ABORT", true],
  ["postgres", "PREPARE /**/ TRANSACTION 'x'", true],
  ["postgres", "ROLLBACK AND CHAIN", true],
  ["postgres", "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; END; COMMIT", true],
  ["postgres", 'RELEASE SAVEPOINT "skald_handler"', true],
  ["sqlite", "\ufeff/* /* */ COMMIT", true],
  ["sqlite", "SELECT [a'b];\r\nEND TRANSACTION", true],
  ["sqlite", "CREATE TRIGGER t AFTER INSERT ON a BEGIN SELECT 1; END; COMMIT", true],
  ["postgres", "DO $$ BEGIN PERFORM 1; END $$", false],
  ["postgres", "SELECT E'\\'; COMMIT', 'it''s; END', \"; end\" -- ; COMMIT", false],
  ["postgres", "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; END", false],
  ["postgres", "PREPARE mine AS SELECT 1; ROLLBACK WORK TO mine", false],
  ["sqlite", "CREATE TEMP TRIGGER t AFTER INSERT ON a BEGIN SELECT CASE 1 WHEN 1 THEN 2 END; END;", false],
])("on %s, %j ends a transaction: %s", (dialect, text, refused) => {
  const check = expect(() => refuseTransactionControl(text, dialect));
  (refused ? check : check.not).toThrow();
});

test("a store refuses an option that it does not know", () => {
  expect(() => sqlite(openSqlite(Libsql), { isolation: "serializable" })).toThrow("no option");
  expect(() => postgres(new pg.Pool(), { isolationLevel: "serializable" })).toThrow("did you mean isolation");
  expect(() => postgres(new pg.Pool(), { isolation: "snapshot" })).toThrow("repeatable read");
});

describe.each(sqliteDrivers)("%s", (_, Driver) => {
  function open() {
    const db = openSqlite(Driver);
    db.exec("CREATE TABLE t (a); INSERT INTO t VALUES (1), (2)");
    const early = {
      insert: db.prepare("INSERT INTO t VALUES (?)"),
      bump: db.prepare("UPDATE t SET a = a + 1 RETURNING a"),
    };
    const rows = () => db.prepare("SELECT a FROM t").raw().all().flat();
    return { db, early, store: sqlite(db), rows };
  }

  test("a value that cannot be bound fails the attempt, however the statement was prepared", async () => {
    const database = open();
    const statements = [(tx) => tx.prepare("INSERT INTO t VALUES (?)"), () => database.early.insert];
    for (const value of [true, new Date(), Symbol(), () => {}, [[[1]]], new Map()]) {
      for (const statement of statements) {
        expect((await run(database, ({ tx }) => statement(tx).run(value) && done.output)).outcome).toBe("retry");
      }
    }
    const misuses = [
      (tx) => tx.prepare("SELECT ?").get({ a: 1 }),
      (tx) => tx.prepare("SELECT :a").all({ a: false }),
      (tx) => [...tx.prepare("SELECT ?, ?").iterate(1, {})],
    ];
    for (const misuse of misuses) await expect(database.store.transaction(misuse)).rejects.toThrow(/bind|parameter/);
    await database.store.transaction((tx) => {
      for (const value of [null, Buffer.from("a")]) tx.prepare("INSERT INTO t VALUES (length(?))").run(value);
      tx.prepare("INSERT INTO t VALUES (:a || '?')").run({ a: "x", unused: true });
    });
    expect(database.rows()).toEqual([1, 2, null, 1, "x?"]);
  });

  test("run() on RETURNING, and an iterator that is left open, hold nothing up", async () => {
    const database = open();
    const leave = ({ tx }) => {
      expect(tx.prepare("INSERT INTO t VALUES (3) RETURNING a").run()).toMatchObject({
        changes: 1,
        lastInsertRowid: 3,
      });
      expect(database.early.bump.run().changes).toBe(3);
      tx.prepare("SELECT a FROM t").iterate().next();
      return done.output;
    };
    expect([await run(database, leave), await run(database, () => done.output, "next")]).toEqual([done, done]);
    expect(database.rows()).toEqual([2, 3, 4]);
  });

  test("an iterator on the bare handle leaves no transaction open, in which the application's writes would be lost", async () => {
    const { db, early, store, rows } = open();
    const list = db.prepare("SELECT a FROM t");
    await store.transaction(async () => {
      for (const _ of list.iterate()) await sleep(1);
    });
    let left: Iterator<unknown>;
    const failing = store.transaction((tx) => {
      tx.prepare("INSERT INTO t VALUES (9)").run();
      left = list.iterate();
      left.next();
      throw new Error("no");
    });
    await expect(failing).rejects.toThrow("no");
    left.return?.();
    expect(db.inTransaction).toBe(false);
    early.insert.run(3);
    await store.transaction(() => {});
    expect(rows()).toEqual([1, 2, 3]);
  });

  test("a parameter that is missing does not take the value of the call before", async () => {
    const { db, store, rows } = open();
    const [insert, named] = ["? + ?", ":a"].map((value) => db.prepare(`INSERT INTO t VALUES (${value})`));
    await store.transaction(() => [insert.run(1, 500), named.run({ a: 7 })]);
    // better-sqlite3 refuses these, and libsql binds null.
    await Promise.allSettled(
      [() => insert.run(2), () => named.run(), () => insert.run(0, 0, 0)].map((slip) => store.transaction(slip)),
    );
    await store.transaction(() => insert.run(4, 4));
    expect(rows().filter(Boolean)).toEqual([1, 2, 501, 7, 8]);
  });

  test("tx cannot be closed, and a statement older than the store cannot write into a handler's wait", async () => {
    const database = open();
    expect((await run(database, ({ tx }) => tx.close())).message).toContain("must not close");
    const held = gate();
    const reply = run(database, () => held.pass().then(() => done.output));
    await held.reached;
    expect(() => database.early.insert.run(3)).toThrow("readonly");
    held.open();
    expect([await reply, database.early.insert.run(4).changes, database.rows()]).toEqual([done, 1, [1, 2, 4]]);
  });
});

test("a write later than the commit would wait is refused and logged, and fails the attempts after it", async () => {
  const db = openSqlite(Libsql);
  db.exec("CREATE TABLE t (a)");
  const { lines, logger } = capturedLogger();
  const leave = ({ tx }) => setTimeout(() => tx.exec("INSERT INTO t VALUES (1)"), 1050) && done.output;
  const database = { store: sqlite(db) };
  expect(await run(database, leave, "a", { logger })).toEqual(done);
  await until("the log", () => lines.some(({ level, key }) => level === 50 && key === "a"));
  expect((await run(database, leave, "b")).message).toContain("unfinished");
  expect(db.prepare("SELECT a FROM t").all()).toEqual([]);
});

test("the application's own uncaught errors behave as they would without Skald", () => {
  const program = (own) => `
    import { once } from "node:events";
    import { connect, createServer } from "node:net";
    import { HandlerScope } from "./dist/runtime/handler-scope.js";
    const fail = (text) => () => { throw new Error(text); };
    const server = createServer((socket) => socket.end("hello")).listen(0, "127.0.0.1").unref();
    await once(server, "listening");
    const scope = new HandlerScope((error) => console.log("stray", error.message));
    scope.run(() => void [setTimeout(fail("a")), Promise.resolve().then(fail("b"))]);
    await new Promise((resolve) => setTimeout(resolve, 1));
    ${own}`;
  const outcome = (own) => {
    const options = { cwd: projectRoot, encoding: "utf8" };
    const { status, stdout, stderr } = spawnSync(
      process.execPath,
      ["--input-type=module", "-e", program(own)],
      options,
    );
    return [status, stdout.replace("stray b\nstray a\n", "both;"), /^Error: own/m.test(stderr)];
  };
  expect(outcome('Promise.reject(new Error("own"))')).toEqual([1, "both;", true]);
  // A connection that a handler opened goes on to serve the application.
  expect(outcome('scope.run(() => connect(server.address().port, "127.0.0.1")).on("data", fail("own"))')).toEqual([
    1,
    "both;",
    true,
  ]);
  const listening = `process.on("uncaughtException", (error) => console.log("heard", error.message));
    scope.run(() => setTimeout(fail("c"))); setTimeout(fail("own"))`;
  expect(outcome(listening)).toEqual([0, "both;stray c\nheard own\n", false]);
});

describePostgres("pg", () => {
  let server: Postgres;
  beforeAll(async () => {
    server = await startPostgres();
  });
  const open = async () => postgresDatabase(await server.createDatabase());

  test("a connection that goes silent before its first use is dropped", async () => {
    const pool = openPool(await server.createDatabase(), { max: 1 });
    const client = await pool.connect();
    client.connection.stream.pause();
    client.release();
    await expect(postgres(pool, { timeout: "100ms" }).transaction(() => {})).rejects.toThrow("100 ms");
    expect(await postgres(pool).transaction(() => "served")).toBe("served");
  });

  test("release() keeps the connection in its transaction, and end() is refused", async () => {
    const database = await open();
    const releasing = async ({ tx, reject }) => {
      await database.write(tx, "handler");
      tx.release();
      await database.write(database.db, "someone else");
      return reject("short", { left: 0 });
    };
    expect(await run(database, releasing)).toEqual(short);
    expect((await run(database, ({ tx }) => tx.end(), "b")).message).toContain("must not connect or end");
    expect(await database.effects()).toEqual(["someone else"]);
  });

  test("queries with callbacks and events work, and neither one left running nor a throw in one gets out", async () => {
    const database = await open();
    const insert = (what) => `INSERT INTO effects VALUES ('${what}') RETURNING what`;
    const broken = () => {
      throw new Error("broke");
    };
    const careful = async ({ tx }) => {
      await new Promise((resolve) => tx.query(insert("callback"), [], resolve));
      await once(tx.query(new pg.Query(insert("events"))), "end");
      return done.output;
    };
    const careless = [
      [(tx) => void tx.query(insert("lost"), () => {}), "unfinished"],
      [(tx) => void tx.query(new pg.Query(insert("lost"))), "unfinished"],
      [(tx) => new Promise((end) => tx.query(insert("lost"), () => broken(end()))), "broke"],
      [(tx) => once(tx.query(new pg.Query(insert("lost"))).on("row", broken), "end"), "broke"],
      [(tx) => tx.query(new pg.Query("SELECT 1/0")) && tx.query("SELECT 1").catch(() => sleep(1)), "division by zero"],
      [(tx) => tx.query(new pg.Query("COMMIT")), "a transaction already"],
    ];
    for (const [use, text] of careless) {
      const reply = await run(database, ({ tx }) => Promise.resolve(use(tx)).then(() => done.output));
      expect(reply.message, String(use)).toContain(text);
    }
    expect([await run(database, careful), await database.effects()]).toEqual([done, ["callback", "events"]]);
  });

  test("a cursor that is left open fails a success, and holds up neither a rejection nor the connection", async () => {
    const database = await open();
    const reading = (end) => async (context) => {
      const cursor = context.tx.query(new Cursor("SELECT generate_series(1, 10)"));
      await cursor.read(2);
      return end(cursor, context);
    };
    const closing = reading((cursor) => cursor.close().then(() => done.output));
    const finishing = reading((cursor) => cursor.read(100).then(() => done.output));
    expect(
      (
        await run(
          database,
          reading(() => done.output),
        )
      ).message,
    ).toContain("unfinished");
    expect(
      await run(
        database,
        reading((_, { reject }) => reject("short", { left: 0 })),
      ),
    ).toEqual(short);
    expect([await run(database, closing, "b"), await run(database, finishing, "c")]).toEqual([done, done]);
  });

  test("a handler that waits for the pool's only connection is told so", async () => {
    const database = await open();
    const pool = openPool(database.place, { max: 1 });
    const waiting = shopOn(database, { run: () => pool.query("SELECT 1") }, postgres(pool, { timeout: 300 }));
    await until("the hint", async () => (await waiting.send("run")).message.includes("used up, so query through tx"));
  });
});
