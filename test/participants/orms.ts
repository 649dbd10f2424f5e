import { execFileSync } from "node:child_process";
import { cpSync, symlinkSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { PrismaPg } from "@prisma/adapter-pg";
import BetterSqlite from "better-sqlite3";
import { sql } from "drizzle-orm";
import { drizzle as onSqlite } from "drizzle-orm/better-sqlite3";
import { drizzle as onPostgres } from "drizzle-orm/node-postgres";
import { pgTable, text as pgText } from "drizzle-orm/pg-core";
import { sqliteTable, text } from "drizzle-orm/sqlite-core";
import { CamelCasePlugin, CompiledQuery, Kysely, PostgresDialect } from "kysely";
import Cursor from "pg-cursor";
import connectPostgresJs from "postgres";
import { postgresJs } from "../../examples/postgres-js/store.js";
import { drizzle } from "../../src/subpaths/drizzle.js";
import { kysely } from "../../src/subpaths/kysely.js";
import { nested, prisma } from "../../src/subpaths/prisma.js";
import { cleanUp, projectRoot, tempDir } from "../support/index.js";
import { openPool, openSqlite, plainSql } from "./backends.js";

/** Generates the client of prisma/schema.prisma into a folder of its own, with no download and no telemetry. */
export function generatePrisma(): string {
  const folder = tempDir();
  cpSync(join(import.meta.dirname, "prisma"), folder, { recursive: true });
  symlinkSync(join(projectRoot, "node_modules"), join(folder, "node_modules"), "junction");
  const env = { ...process.env, CHECKPOINT_DISABLE: "1", PRISMA_SCHEMA_ENGINE_BINARY: process.execPath };
  const cli = join(projectRoot, "node_modules/prisma/build/index.js");
  execFileSync(process.execPath, [cli, "generate", "--no-hints"], { cwd: folder, env });
  return folder;
}

const pgEffects = pgTable("effects", { what: pgText() });
const sqliteEffects = sqliteTable("effects", { what: text() });

// The transforms to camel case are there because Skald's own columns must come through them unchanged.

export const drizzleOnPostgres = {
  name: "Drizzle on PostgreSQL",
  dialect: "postgres",
  connect(url, options, max) {
    const db = onPostgres(openPool(url, { max }), { schema: { effects: pgEffects }, casing: "snake_case" });
    return { db, store: drizzle(db, options), ownTransaction: (work) => db.transaction(work) };
  },
  sql: async (tx, statement) => (await tx.execute(sql.raw(statement))).rows,
  write: async (tx, what) => tx.insert(pgEffects).values({ what }),
  build: (tx, what) => tx.insert(pgEffects).values({ what }),
  nest: (tx, work) => tx.transaction(work),
};

export const drizzleOnSqlite = {
  name: "Drizzle on SQLite",
  dialect: "sqlite",
  connect(file, options) {
    const db = onSqlite(openSqlite(BetterSqlite, file), { schema: { effects: sqliteEffects } });
    async function ownTransaction(work) {
      const tx = db.transaction((own) => own);
      db.$client.exec("BEGIN");
      try {
        await work(tx);
        db.$client.exec("COMMIT");
      } finally {
        if (db.$client.inTransaction) db.$client.exec("ROLLBACK");
      }
    }
    return { db, store: drizzle(db, options), ownTransaction };
  },
  sql: (tx, statement) => plainSql(tx.session.client, statement),
  write: (tx, what) => tx.insert(sqliteEffects).values({ what }).run(),
  build: (tx, what) => tx.insert(sqliteEffects).values({ what }),
  nest: (tx, work) => tx.transaction(work),
};

export const kyselyOnPostgres = {
  name: "Kysely",
  dialect: "postgres",
  connect(url, options, max) {
    const pool = openPool(url, { max });
    const db = new Kysely({ dialect: new PostgresDialect({ pool, cursor: Cursor }), plugins: [new CamelCasePlugin()] });
    return { db, store: kysely(db, pool, options), ownTransaction: (work) => db.transaction().execute(work) };
  },
  sql: async (tx, statement) => (await tx.withoutPlugins().executeQuery(CompiledQuery.raw(statement))).rows,
  write: (tx, what) => tx.insertInto("effects").values({ what }).execute(),
  build: (tx, what) => tx.insertInto("effects").values({ what }),
  nest: (tx, work) => tx.transaction().execute(work),
};

export function prismaOnPostgres(generated: string) {
  const { PrismaClient } = createRequire(import.meta.url)(join(generated, "client"));
  return {
    name: "Prisma",
    dialect: "postgres",
    connect(url, options, max) {
      const pool = openPool(url, { max });
      const db = new PrismaClient({ adapter: new PrismaPg(pool) });
      cleanUp(() => db.$disconnect());
      const ownTransaction = (work) => db.$transaction(work, { maxWait: 60_000, timeout: 60_000 });
      return { db, pool, store: prisma(db, pool, options), ownTransaction };
    },
    sql: async (tx, statement) => tx.$queryRawUnsafe(statement),
    write: async (tx, what) => tx.effect.create({ data: { what } }),
    build: (tx, what) => tx.effect.create({ data: { what } }),
    nest: nested,
  };
}

export const postgresJsOnPostgres = {
  name: "postgres.js",
  dialect: "postgres",
  connect(url, options, max = 10) {
    const db = connectPostgresJs(url, { max, transform: connectPostgresJs.camel, onnotice() {} });
    cleanUp(() => db.end({ timeout: 1 }));
    return { db, store: postgresJs(db, options), ownTransaction: (work) => db.begin(work) };
  },
  sql: async (tx, statement) => [...(await tx.unsafe(statement).transform(false))],
  write: async (tx, what) => tx`INSERT INTO effects ${tx({ what })}`,
  nest: (tx, work) => tx.savepoint(work),
};
