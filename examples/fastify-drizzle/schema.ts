import { integer, pgTable, text } from "drizzle-orm/pg-core";

export const stock = pgTable("stock", {
  title: text().primaryKey(),
  copies: integer().notNull(),
});

export const orders = pgTable("orders", {
  id: text().primaryKey(),
  title: text().notNull(),
  quantity: integer().notNull(),
  status: text({ enum: ["placed", "confirmed", "refused"] }).notNull(),
});

/** A real service would leave this to drizzle-kit. */
export const migration = `
  CREATE TABLE IF NOT EXISTS stock (title TEXT PRIMARY KEY, copies INTEGER NOT NULL);
  CREATE TABLE IF NOT EXISTS orders (
    id TEXT PRIMARY KEY, title TEXT NOT NULL, quantity INTEGER NOT NULL, status TEXT NOT NULL);
  INSERT INTO stock VALUES ('Dune', 100) ON CONFLICT DO NOTHING`;
