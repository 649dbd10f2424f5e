import { messageOf } from "../../core/errors.js";
import type { MaybePromise } from "../../runtime/maybe-promise.js";
import type { Connection } from "./driver.js";
import { sqlStateOf } from "./postgres-adapter.js";
import { tableNames } from "./tables.js";

/** "skald" in ASCII, as the number of an advisory lock. */
const tablesLock = 0x73_6b_61_6c_64;

/** The constraint's name tells this table from one that Skald 0.1 made, which services of other schemas also used. */
export const createFormatTable =
  "CREATE TABLE IF NOT EXISTS skald_format (name TEXT CONSTRAINT skald_format_own PRIMARY KEY, version INTEGER NOT NULL)";

const sql = {
  session: `SELECT quote_ident(current_user) AS role, quote_ident(current_schema()) AS schema,
    has_schema_privilege(current_schema(), 'CREATE') AS may_create`,
  tables: `SELECT relname::text AS name, relnamespace::regnamespace::text AS schema,
    EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND conname = 'skald_format_own') AS own,
    has_table_privilege(c.oid, 'SELECT') AS readable,
    has_table_privilege(c.oid, 'INSERT') AND has_table_privilege(c.oid, 'UPDATE')
      AND has_table_privilege(c.oid, 'DELETE') AS writable
    FROM pg_class c WHERE relkind IN ('r', 'p') AND pg_table_is_visible(c.oid)
      AND relname IN (${tableNames.map((name) => `'${name}'`)}) ORDER BY 1`,
} as const;

type Session = { role: string; schema: string | null; may_create: boolean | null };
type Table = { name: string; schema: string; own: boolean; readable: boolean; writable: boolean };

/** Runs `change` with the schema's own `skald_format` in place and other replicas kept out, and names a missing grant. */
export async function lockTables<T>(connection: Connection<unknown>, change: () => MaybePromise<T>): Promise<T> {
  const { run, all } = connection;
  await run(`SELECT pg_advisory_xact_lock(${tablesLock})`);
  const [session] = (await all(sql.session)) as [Session];
  const { role, schema } = session;
  if (schema === null) {
    throw new Error(
      `no schema on the search_path of ${role} exists and is open to it: GRANT USAGE ON SCHEMA to ${role}`,
    );
  }
  try {
    await ownFormatTable(connection, session);
    return await change();
  } catch (error) {
    if (sqlStateOf(error) !== "42501") throw error;
    const grant = session.may_create ? `ownership of its tables` : `GRANT CREATE ON SCHEMA ${schema} TO ${role}`;
    const remedy = `it needs ${grant}, or an owner must apply what "skald tables --grant ${role}" prints`;
    throw new Error(`the role ${role} may not make or upgrade Skald's tables: ${remedy} (${messageOf(error)})`);
  }
}

async function ownFormatTable(connection: Connection<unknown>, session: Session): Promise<void> {
  const visible = (await connection.all(sql.tables)) as Table[];
  const format = visible.find(({ name }) => name === "skald_format");
  if (format?.schema !== session.schema) {
    const shared = format !== undefined && !format.own && format.readable;
    if (!shared) {
      // Even CREATE TABLE IF NOT EXISTS needs the right to create, so it is not sent on the off chance.
      await connection.run(createFormatTable);
      return;
    }
    if (session.may_create) return moveOut(connection, session, visible);
  }
  const schema = format?.schema;
  const lacking = visible.filter(
    (table) => table.schema === schema && !(table.readable && (table.writable || table === format)),
  );
  if (lacking.length > 0) {
    const grant = `GRANT SELECT, INSERT, UPDATE, DELETE ON ${lacking.map(({ name }) => name).join(", ")}`;
    throw new Error(`the role ${session.role} may not use Skald's tables: it needs ${grant} TO ${session.role}`);
  }
  // Skald 0.1 took an outbox in any schema for this one's.
  if (!visible.some(({ name }) => name === "skald_outbox")) await forgetEvents(connection);
}

/**
 * Skald 0.1 used whichever tables were on the search path, so this service's rows may be in another schema's. Nothing
 * says which rows those are, so all are copied. Its running replicas wait for the lock, and then find the copies.
 */
async function moveOut(connection: Connection<unknown>, { schema }: Session, visible: Table[]): Promise<void> {
  const { run } = connection;
  await run(createFormatTable);
  for (const table of visible.filter((each) => each.schema !== schema && each.readable)) {
    const [from, to] = [table.schema, schema].map((each) => `${each}.${table.name}`);
    if (table.writable) await run(`LOCK TABLE ${from} IN EXCLUSIVE MODE`);
    if (table.name !== "skald_format") await run(`CREATE TABLE ${to} (LIKE ${from} INCLUDING ALL)`);
    await run(`INSERT INTO ${to} SELECT * FROM ${from}`);
  }
  const outbox = visible.find(({ name }) => name === "skald_outbox");
  if (outbox?.schema === schema) await run("UPDATE skald_format SET version = 1 WHERE name = 'events'");
  else if (!outbox?.readable) await forgetEvents(connection);
}

async function forgetEvents({ all, run }: Connection<unknown>): Promise<void> {
  const recorded = await all("SELECT version FROM skald_format WHERE name = 'events'");
  if (recorded.length > 0) await run("DELETE FROM skald_format WHERE name = 'events'");
}
