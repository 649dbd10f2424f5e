// What only one library has. orms.slow.test.ts holds them all to the shared suites.
import { spawnSync } from "node:child_process";
import { symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { eq, is, sql } from "drizzle-orm";
import { drizzle as onPostgres } from "drizzle-orm/node-postgres";
import { PgTransaction, pgTable, text } from "drizzle-orm/pg-core";
import pg from "pg";
import { beforeAll, expect, test } from "vitest";
import { z } from "zod";
import { event, subscriber } from "../../src/index.js";
import { drizzle } from "../../src/subpaths/drizzle.js";
import { kysely } from "../../src/subpaths/kysely.js";
import { prisma } from "../../src/subpaths/prisma.js";
import { describePostgres, linkedProject, type Postgres, startPostgres, until } from "../support/index.js";
import { databaseOn, openPool } from "./backends.js";
import { done, shopOn, short } from "./fixtures.js";
import {
  drizzleOnPostgres,
  drizzleOnSqlite,
  generatePrisma,
  kyselyOnPostgres,
  postgresJsOnPostgres,
  prismaOnPostgres,
} from "./orms.js";

const generated = generatePrisma();

test("tx has the library's own type, and join takes the library's own transaction", () => {
  const folder = linkedProject();
  symlinkSync(join(generated, "client"), join(folder, "client"), "junction");
  const program = `
    import { drizzle as onSqlite } from "drizzle-orm/better-sqlite3";
    import { drizzle as onPostgres } from "drizzle-orm/node-postgres";
    import { pgTable, text } from "drizzle-orm/pg-core";
    import * as lite from "drizzle-orm/sqlite-core";
    import type { Kysely } from "kysely";
    import type { Pool } from "pg";
    import { subscriber } from "skald-sagas";
    import { drizzle } from "skald-sagas/drizzle";
    import { kysely } from "skald-sagas/kysely";
    import { nested, prisma } from "skald-sagas/prisma";
    import type { Prisma, PrismaClient } from "./client/index.js";
    declare const pool: Pool;

    const effects = pgTable("effects", { what: text().notNull() });
    const db = onPostgres(pool, { schema: { effects } });
    const one: Promise<{ what: string }[]> = drizzle(db).transaction((tx) => tx.query.effects.findMany());
    // @ts-expect-error
    drizzle(db).transaction((tx) => tx.insert(effects).values({ what: 1 }));
    db.transaction((tx) => subscriber("a", drizzle(db)).outbox({}).join(tx, () => {}));
    const notes = lite.sqliteTable("notes", { what: lite.text().notNull() });
    const two: Promise<{ what: string }[]> = drizzle(onSqlite("a.db")).transaction((tx) => tx.select().from(notes).all());

    declare const builder: Kysely<{ effects: { what: string } }>;
    // @ts-expect-error
    kysely(builder, pool).transaction((tx) => tx.selectFrom("missing"));
    builder.transaction().execute((tx) => subscriber("a", kysely(builder, pool)).outbox({}).join(tx, () => {}));

    declare const client: PrismaClient;
    const helper = (tx: Prisma.TransactionClient) => tx.effect.findMany();
    const three: Promise<{ what: string }[]> = prisma(client, pool).transaction((tx) => nested(tx, helper));
    // @ts-expect-error
    prisma(client, pool).transaction((tx) => tx.effect.create({ data: { what: 1 } }));
    client.$transaction((tx) => subscriber("a", prisma(client, pool)).outbox({}).join(tx, () => {}));
    const extended = client.$extends({ model: { effect: { answer: () => 42 } } });
    const four: Promise<number> = prisma(extended, pool).transaction((tx) => tx.effect.answer());`;
  const files = ["module.mts", "common.cts"];
  for (const file of files) writeFileSync(join(folder, file), program);
  const compilerOptions = { target: "es2023", module: "nodenext", types: ["node"], strict: true, skipLibCheck: true };
  writeFileSync(join(folder, "tsconfig.json"), JSON.stringify({ compilerOptions, files }));
  const { status, stdout } = spawnSync("npx tsc --noEmit --pretty false", {
    cwd: folder,
    shell: true,
    encoding: "utf8",
  });
  expect([stdout, status]).toEqual(["", 0]);
});

test("each store says what it needs", () => {
  expect(() => drizzle({})).toThrow("node-postgres or");
  expect(() => drizzle(onPostgres(new pg.Client()))).toThrow("needs a Pool");
  expect(() => kysely(kyselyOnPostgres.connect("postgres://127.0.0.1/unused").db)).toThrow("needs a Pool");
  expect(() => prisma({}, new pg.Pool())).toThrow("needs a PrismaClient");
});

test("join writes, or throws, within Drizzle's own synchronous transaction on SQLite", async () => {
  const { db, store } = drizzleOnSqlite.connect(":memory:");
  db.$client.exec("CREATE TABLE effects (what TEXT)");
  const Placed = event("Placed", z.number());
  const outbox = subscriber("shop", store).outbox({ publishes: [Placed] });
  await outbox.transaction(() => {});
  const place = (data) =>
    db.transaction((tx) => {
      drizzleOnSqlite.write(tx, "order");
      outbox.join(tx, ({ publish }) => publish(Placed, data));
    });
  place(1);
  expect(() => place("one")).toThrow("Placed");
  expect(["effects", "skald_outbox"].map((table) => db.all(`SELECT 1 FROM ${table}`).length)).toEqual([1, 1]);
});

describePostgres("on PostgreSQL", () => {
  let server: Postgres;
  beforeAll(async () => {
    server = await startPostgres();
  });
  const open = async (backend) => databaseOn(backend, await server.createDatabase());
  const run = (database, handler, key = "k") => shopOn(database, { run: handler }).send("run", key);

  const effects = pgTable("effects", { what: text() });
  const afterCte = {
    Drizzle: (tx) =>
      tx
        .with(tx.$with("c").as(tx.select().from(effects)))
        .insert(effects)
        .values({ what: "a" }),
    Kysely: (tx) =>
      tx
        .with("c", (db) => db.selectFrom("effects").selectAll())
        .insertInto("effects")
        .values({ what: "a" }),
  };
  test.each([
    ["Drizzle", drizzleOnPostgres],
    ["Kysely", kyselyOnPostgres],
  ])("each write of %s must itself be run", async (name, backend) => {
    const database = await open(backend);
    const { build } = backend;
    const slips = [
      (tx) => void afterCte[name](tx),
      async (tx) => (await afterCte[name](tx).execute()) && void build(tx, "never"),
      async (tx) => {
        const twice = build(tx, "twice");
        await twice.execute();
        await twice.execute();
        build(tx, "never");
      },
      ...(name === "Drizzle" ? [(tx) => void build(tx, "shown").toSQL()] : []),
    ];
    for (const slip of slips) await expect(database.store.transaction(slip)).rejects.toThrow("never ran");
    await database.store.transaction(async (tx) => {
      const write = afterCte[name](tx);
      await write.execute();
      write.toSQL?.();
    });
    expect(await database.effects()).toEqual(["a"]);
  });

  test("Drizzle keeps its schema, casing and logger, and a write inside another query counts as run", async () => {
    const people = pgTable("people", { fullName: text() });
    const logged = [];
    const logger = { logQuery: (query) => logged.push(query) };
    const db = onPostgres(openPool(await server.createDatabase()), {
      schema: { people },
      casing: "snake_case",
      logger,
    });
    await db.execute("CREATE TABLE people (full_name TEXT)");
    const store = drizzle(db);
    const found = await store.transaction(async (tx) => {
      expect(is(tx, PgTransaction)).toBe(true);
      const added = tx.$with("added").as(tx.insert(people).values({ fullName: "a" }).returning());
      await tx.with(added).select().from(added);
      const rename = tx
        .update(people)
        .set({ fullName: "b" })
        .where(eq(people.fullName, sql.placeholder("from")));
      await rename.prepare("rename").execute({ from: "a" });
      await tx.transaction((inner) => inner.delete(people).then(() => inner.rollback())).catch(() => {});
      return tx.query.people.findMany();
    });
    expect([found, logged.some((query) => query.startsWith("delete"))]).toEqual([[{ fullName: "b" }], true]);
    await expect(store.transaction((tx) => void tx.execute("DELETE FROM people"))).rejects.toThrow("never ran");
  });

  test("Kysely keeps its plugins, and a stream that is left open fails a success but not a rejection", async () => {
    const database = await open(kyselyOnPostgres);
    const streaming = (end) => async (context) => {
      const tx = context.tx.withSchema("public");
      await tx.transaction().execute((inner) =>
        inner
          .insertInto("effects")
          .values([{ what: "a" }, { what: "b" }])
          .execute(),
      );
      const rows = tx.selectFrom("effects").select("what as someName").stream(1);
      expect((await rows.next()).value).toEqual({ someName: "a" });
      return end(rows, context);
    };
    expect(
      (
        await run(
          database,
          streaming(() => done.output),
        )
      ).message,
    ).toContain("unfinished");
    expect(
      await run(
        database,
        streaming((_, { reject }) => reject("short", { left: 0 })),
      ),
    ).toEqual(short);
    expect(
      await run(
        database,
        streaming((rows) => rows.return().then(() => done.output)),
        "b",
      ),
    ).toEqual(done);
    expect(await database.effects()).toEqual(["a", "b"]);
  });

  test("Kysely gets its connection back from a handler that times out inside a stream", async () => {
    const database = await open(kyselyOnPostgres);
    await database.store.transaction((tx) => database.write(tx, "a"));
    const { store } = database.connect({ timeout: "1s" }, 1);
    const hanging = store.transaction(async (tx) => {
      for await (const _ of tx.selectFrom("effects").selectAll().stream(1)) await new Promise(() => {});
    });
    await expect(hanging).rejects.toThrow("took more than");
    await until("the pool's only connection", () => store.transaction(() => true));
  });

  test("Prisma keeps its extensions, takes a list as a nested transaction, and reads templates for COMMIT", async () => {
    const database = await open(prismaOnPostgres(generated));
    function add(what) {
      return this.create({ data: { what } });
    }
    const store = prisma(database.db.$extends({ model: { effect: { add } } }), database.pool);
    await store.transaction(async (tx) => {
      await tx.effect.add("a");
      const failing = tx.$transaction([tx.effect.add("dropped"), tx.$executeRaw`SELECT 1/0`, tx.effect.deleteMany()]);
      await expect(failing).rejects.toThrow("division by zero");
      const [, count] = await tx.$transaction([tx.$executeRaw`INSERT INTO effects VALUES (${"b"})`, tx.effect.count()]);
      expect(count).toBe(2);
    });
    await expect(store.transaction((tx) => tx.$executeRaw`/* why */ COMMIT`)).rejects.toThrow("a transaction already");
    const forgotten = store.transaction((tx) => void tx.$queryRaw`DELETE FROM effects RETURNING what`);
    await expect(forgotten).rejects.toThrow("never ran");
    expect(await database.effects()).toEqual(["a", "b"]);
  });

  test("Prisma gets its connection back after a commit that fails", async () => {
    const database = await open(prismaOnPostgres(generated));
    await database.pool.query("ALTER TABLE effects ADD UNIQUE (what) DEFERRABLE INITIALLY DEFERRED");
    const twice = database.store.transaction((tx) => tx.effect.createMany({ data: [{ what: "a" }, { what: "a" }] }));
    await expect(twice).rejects.toThrow("23505");
    expect(database.pool.idleCount).toBe(database.pool.totalCount);
  });

  test("the postgres.js example takes fragments and cursors", async () => {
    const database = await open(postgresJsOnPostgres);
    const seen = await database.store.transaction(async (tx) => {
      const batches = [];
      for await (const rows of tx`SELECT generate_series(1, 3) AS n ${tx`ORDER BY 1`}`.cursor(2))
        batches.push([...rows]);
      return batches;
    });
    expect(seen).toEqual([[{ n: 1 }, { n: 2 }], [{ n: 3 }]]);
  });
});
