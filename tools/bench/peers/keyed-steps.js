// Exactly once by hand, for an engine that may run a step again: a key row in the same transaction as the UPDATE.
import pg from "pg";
import { openSqlite, parametersOf, poolSize, postgresUpdates, sqliteUpdates } from "../databases.js";
import { mapValues } from "../support/figures.js";
import { countingHandlers, outputOf, steps } from "../workload.js";

const createKeys = "CREATE TABLE step_key (key TEXT PRIMARY KEY)";

/** Gives each step as `(input, key) => output`, and `counts` if the steps only count. */
export async function keyedSteps({ work, places }) {
  if (work === "counting") return countingHandlers();
  const databases = {};
  for (const [service, place] of Object.entries(places)) {
    databases[service] = await (work === "sqlite" ? onSqlite(place) : onPostgres(place));
  }
  return mapValues(steps, ({ service, update }, name) => async (input, key) => {
    return outputOf(name, await databases[service](`${key} ${name}`, update, parametersOf(input)));
  });
}

// A step that changes no row keeps no key, so a key that is there already stands for one that did.

function onSqlite(path) {
  const db = openSqlite(path);
  db.exec(createKeys);
  const addKey = db.prepare("INSERT INTO step_key VALUES (?) ON CONFLICT DO NOTHING");
  const updates = mapValues(sqliteUpdates, (sql) => db.prepare(sql));
  return (key, update, parameters) => {
    db.exec("BEGIN IMMEDIATE");
    const changed = addKey.run([key]).changes === 0 || updates[update].run(parameters).changes > 0;
    db.exec(changed ? "COMMIT" : "ROLLBACK");
    return changed;
  };
}

async function onPostgres(connectionString) {
  const pool = new pg.Pool({ connectionString, max: poolSize });
  await pool.query(createKeys);
  // Prepared, as Skald's own statements are.
  const addKey = { name: "add_key", text: "INSERT INTO step_key VALUES ($1) ON CONFLICT DO NOTHING" };
  return async (key, update, parameters) => {
    const client = await pool.connect();
    await client.query("BEGIN");
    const added = await client.query(addKey, [key]);
    const changed = added.rowCount === 0 || (await client.query(postgresUpdates[update], parameters)).rowCount > 0;
    await client.query(changed ? "COMMIT" : "ROLLBACK");
    client.release();
    return changed;
  };
}
