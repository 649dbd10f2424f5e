import type { PoolClient } from "pg";
import type { SqliteHandle } from "../index.js";

/** A transaction on either database. Services reach it only through `query` and `write`, so their code is the same on both. */
export type Tx = SqliteHandle | PoolClient;

export function isPostgres(tx: Tx): tx is PoolClient {
  return "query" in tx;
}

type Parameter = string | number | null;

/** Runs one statement, with `?` for each parameter, and returns its rows. */
export async function query<Row>(tx: Tx, sql: string, ...parameters: Parameter[]): Promise<Row[]> {
  if (!isPostgres(tx)) return tx.prepare(sql).all(parameters) as Row[];
  return (await tx.query(numbered(sql), parameters)).rows;
}

/** Runs a statement that gives no rows, and returns how many it changed. On SQLite that costs less than `query`. */
export async function write(tx: Tx, sql: string, ...parameters: Parameter[]): Promise<number> {
  if (!isPostgres(tx)) return Number(tx.prepare(sql).run(parameters).changes);
  return (await tx.query(numbered(sql), parameters)).rowCount ?? 0;
}

function numbered(sql: string): string {
  let count = 0;
  return sql.replaceAll("?", () => `$${++count}`);
}
