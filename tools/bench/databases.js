// The services' own databases, for the kinds of work that have them: one for each step, each with one table.
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import Database from "libsql";
import pg from "pg";
import { mapValues } from "./support/figures.js";
import { startPostgres } from "./support/postgres.js";
import { isDeclined, services } from "./workload.js";

export const poolSize = 10;
const accounts = 1000;

const create = (service) => `
  CREATE TABLE account (id INTEGER PRIMARY KEY, open INTEGER, runs INTEGER, undos INTEGER, total BIGINT);
  WITH RECURSIVE ids (id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM ids WHERE id < ${accounts - 1})
  INSERT INTO account SELECT id, ${service === "payment" ? "CASE id % 10 WHEN 9 THEN 0 ELSE 1 END" : 1}, 0, 0, 0 FROM ids`;
const sums = "SELECT SUM(runs) AS runs, SUM(undos) AS undos, SUM(total) AS total FROM account";

/** A step's one statement. A declined payment is one that finds its account closed. */
export const sqliteUpdates = {
  run: "UPDATE account SET runs = runs + 1, total = total + ? WHERE id = ? AND open = 1",
  undo: "UPDATE account SET undos = undos + 1, total = total - ? WHERE id = ?",
};
export const postgresUpdates = mapValues(sqliteUpdates, (sql) => sql.replace("?", () => "$1").replace("?", () => "$2"));
export const parametersOf = ({ number }) => [number, number % accounts];

export function openSqlite(path) {
  const db = new Database(path);
  db.exec("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL");
  return db;
}

/**
 * Makes what a kind of work needs. `places` has each service's file or URL, and `check(sagas)` throws unless their sums
 * are those of exactly that many sagas.
 */
export async function createDatabases(scope, work, { wrap }) {
  if (work === "counting") return { work };
  const postgres = work === "postgres" ? await startPostgres(scope, wrap) : undefined;
  const query = postgres ? queryPostgres : querySqlite;
  const places = {};
  for (const service of services) {
    places[service] = postgres ? await postgres.createDatabase(service) : join(scope.dir, `${service}.db`);
    await query(places[service], create(service));
  }
  const check = async (sagas) => {
    const found = {};
    for (const service of services) found[service] = mapValues((await query(places[service], sums))[0], Number);
    return checkSums(found, sagas);
  };
  return { work, places, postgres, check };
}

export function checkSums(found, sagas) {
  const numbers = Array.from({ length: sagas }, (_, number) => number);
  const completed = numbers.filter((number) => !isDeclined({ number }));
  const total = completed.reduce((sum, number) => sum + number, 0);
  const undoable = { runs: sagas, undos: sagas - completed.length, total };
  const final = { runs: completed.length, undos: 0, total };
  const right = { order: undoable, stock: undoable, payment: final, shipment: final, confirmation: final };
  if (!isDeepStrictEqual(found, right)) {
    throw new Error(`the databases sum to ${JSON.stringify(found)}, but the outcomes need ${JSON.stringify(right)}`);
  }
  return found;
}

function querySqlite(path, sql) {
  const db = openSqlite(path);
  try {
    return sql.startsWith("SELECT") ? db.prepare(sql).all() : db.exec(sql);
  } finally {
    db.close();
  }
}

async function queryPostgres(url, sql) {
  const client = new pg.Client(url);
  await client.connect();
  try {
    return (await client.query(sql)).rows;
  } finally {
    await client.end();
  }
}
