import { tokensOf } from "./sql-text.js";

// libsql 0.5 aborts the whole process on some parameters, and leaves a statement running, with its lock, when `run`
// meets a row. Statements may have been prepared before Skald saw the database, so the mend goes into their class.

interface Statement {
  readonly reader: boolean;
  run(...parameters: unknown[]): unknown;
  get(...parameters: unknown[]): unknown;
  iterate(...parameters: unknown[]): Iterable<unknown>;
}

interface Database {
  prepare(sql: string): unknown;
}

const mended = new WeakSet<object>();
const mostParameters = new WeakMap<object, number>();
const origins = new WeakMap<object, { db: Database; sql: string }>();

/** Does nothing for another driver. */
export function mendLibsql(db: Database): void {
  const sample = db.prepare("SELECT 1") as Statement;
  if (!("stmt" in sample && "pluckMode" in sample)) return;
  const prepare = db.prepare.bind(db);
  db.prepare = (sql) => {
    const statement = prepare(sql) as Statement;
    origins.set(statement, { db, sql });
    return statement;
  };
  const prototype: Statement = Object.getPrototypeOf(sample);
  if (mended.has(prototype)) return;
  mended.add(prototype);
  const { run, get, iterate } = prototype;
  prototype.get = function (...parameters) {
    return get.call(this, bindable(this, parameters));
  };
  prototype.iterate = function (...parameters) {
    return iterate.call(this, bindable(this, parameters));
  };
  prototype.run = function (...parameters) {
    return this.reader ? runToEnd(this, parameters) : run.call(this, bindable(this, parameters));
  };
}

function runToEnd(statement: Statement, parameters: unknown[]): unknown {
  const rows = [...statement.iterate(...parameters)];
  const info = origins.get(statement)?.db.prepare("SELECT last_insert_rowid() AS id") as Statement | undefined;
  const id = (info?.get() as { id: number | bigint } | undefined)?.id;
  return {
    changes: rows.length,
    get lastInsertRowid(): number {
      if (id === undefined) throw new Error("use get() or all() to read the RETURNING clause of this statement");
      return Number(id);
    },
  };
}

/** libsql leaves the values of an earlier call in the place of missing parameters, and ignores spare ones. */
function inFull(statement: Statement, list: unknown[]): unknown[] {
  const most = mostParameters.get(statement) ?? 0;
  if (list.length > most) mostParameters.set(statement, list.length);
  return list.length >= most ? list : [...list, ...Array(most - list.length).fill(null)];
}

/** The parameters as one array, or as one object for named ones. */
function bindable(statement: Statement, parameters: unknown[]): object {
  const first = parameters[0];
  const list = parameters.length === 1 && Array.isArray(first) ? first : parameters;
  if (list.every(isValue)) return inFull(statement, list);
  const named = parameters.length === 1 && typeof first === "object" && !isValue(first) && !Array.isArray(first);
  if (!named)
    return inFull(
      statement,
      parameters.flat().map((value, index) => checked(value, index + 1)),
    );
  const sql = origins.get(statement)?.sql ?? "";
  const kind = Object.prototype.toString.call(first);
  if (kind !== "[object Object]" || (sql.includes("?") && [...tokensOf(sql, "sqlite")].includes("?")))
    checked(first, 1);
  // Only the statement knows which of the object's members it takes.
  let taken = 0;
  const get = (_: object, name: string | symbol): unknown => {
    mostParameters.set(statement, Math.max(++taken, mostParameters.get(statement) ?? 0));
    return checked(Reflect.get(first as object, name), String(name));
  };
  return new Proxy({}, { get });
}

function isValue(value: unknown): boolean {
  const type = typeof value;
  return value == null || type === "number" || type === "string" || type === "bigint" || ArrayBuffer.isView(value);
}

function checked(value: unknown, name: string | number): unknown {
  if (isValue(value)) return value;
  const kind = Object.prototype.toString.call(value).slice(8, -1);
  throw new TypeError(
    `parameter ${name} is of type ${kind}, and SQLite can only bind numbers, strings, bigints, buffers and null`,
  );
}
