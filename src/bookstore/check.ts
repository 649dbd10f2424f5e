import type { SqliteHandle } from "../index.js";
import { defineCheck, type World } from "../testing/index.js";
import { checkout } from "./checkout.js";
import { violations } from "./invariants.js";
import { type Bookstore, openBookstore } from "./open.js";
import { systemDatabase } from "./outside/system.js";

const dune = (quantity: number): { title: string; quantity: number } => ({ title: "Dune", quantity });
const middlemarch = (quantity: number): { title: string; quantity: number } => ({ title: "Middlemarch", quantity });

/** Emptying a bookstore between schedules is far cheaper than opening its eight databases again. */
const spares: Bookstore[] = [];

export async function freshBookstore(): Promise<Bookstore> {
  return spares.pop() ?? openBookstore({ inMemory: true });
}

const databases = ["ordering", "inventory", "payments", "shipping", "notification", "provider", "carrier", "mailer"];
/** No checkout writes to these. */
const constantTables = ["prices", "outage", "bookstore_format", "skald_format"];

function changingTables(db: SqliteHandle): string[] {
  const tables = db.prepare("SELECT name FROM sqlite_schema WHERE type = 'table'").all() as { name: string }[];
  return tables.map(({ name }) => name).filter((name) => !constantTables.includes(name));
}

/** How many rows had changed in a database when it was last emptied. */
const emptiedAt = new WeakMap<SqliteHandle, unknown>();

function changesIn(db: SqliteHandle): unknown {
  return (db.prepare("SELECT total_changes() AS count").all() as { count: number }[])[0]?.count;
}

function empty(db: SqliteHandle): void {
  for (const table of changingTables(db)) db.prepare(`DELETE FROM ${table}`).run();
}

async function recycle(bookstore: Bookstore): Promise<void> {
  for (const name of databases) {
    const spec = systemDatabase(name);
    // The services' databases are open already, and are found by their names.
    const db = await bookstore.databases.sqliteHandle(spec);
    if (emptiedAt.get(db) === changesIn(db)) continue;
    await bookstore.databases.transaction(spec, async () => empty(db));
    if (name === "inventory") await bookstore.restock();
    emptiedAt.set(db, changesIn(db));
  }
  spares.push(bookstore);
}

/** The outside system that each service alone calls. */
const systems: Record<string, string> = { payments: "provider", shipping: "carrier", notification: "mailer" };

/** By database. A statement costs more than these few rows do, so one reads all its tables. */
const dumps = new Map<string, string>();

function dumpOf(db: SqliteHandle): string {
  const tables = changingTables(db).filter((table) => !table.startsWith("skald_"));
  const parts = tables.map((table) => {
    const columns = db.prepare(`SELECT name FROM pragma_table_info('${table}')`).all() as { name: string }[];
    const row = `json_array(${columns.map(({ name }) => `"${name}"`)})`;
    return `(SELECT json_group_array(${row}) FROM (SELECT * FROM ${table} ORDER BY rowid))`;
  });
  return `SELECT json_array(${parts}) AS tables`;
}

/** Every row of a service's own tables, and of its outside system's. */
async function stateOf({ databases }: Bookstore, service: string): Promise<unknown> {
  const rowsIn = async (name: string): Promise<unknown> => {
    const db = await databases.sqliteHandle(systemDatabase(name));
    dumps.set(name, dumps.get(name) ?? dumpOf(db));
    return db.prepare(dumps.get(name) as string).all();
  };
  const system = systems[service];
  return [await rowsIn(service), system ? await rowsIn(system) : null];
}

export function worldOf(bookstore: Bookstore): World {
  return {
    participants: bookstore.participants,
    invariants: async (outcomes) =>
      violations(await bookstore.state(), { sagas: new Map(outcomes.map(({ id, status }) => [id, status])) }),
    close: () => recycle(bookstore),
  };
}

/** What `skald check bookstore` runs. */
export const checkoutCheck = defineCheck({
  saga: checkout,
  cases: {
    // Both orders hold copies of one title at the same time, which is when an undo can harm the other order.
    sold: { input: { books: [dune(1), middlemarch(1)] }, rival: { input: { books: [dune(2)] } } },
    declined: { input: { books: [middlemarch(3)] }, rival: { input: { books: [middlemarch(2)] } } },
    "out of stock": { input: { books: [dune(1), middlemarch(6)] }, rival: { input: { books: [dune(3)] } } },
  },
  rejections: { outOfStock: { title: "Dune" } },
  async setUp() {
    const bookstore = await freshBookstore();
    return { ...worldOf(bookstore), stateOf: (service) => stateOf(bookstore, service) };
  },
});
