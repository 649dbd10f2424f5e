import { createHash } from "node:crypto";
import type { Connection, FieldDef, PoolClient } from "pg";
import type { Columns, Statement, StatementResult } from "./driver.js";

/**
 * A plan that was made for a small table is bad for a large one, and the server may keep it until the next ANALYZE.
 * So a statement is prepared anew as its uses double, and then at a steady rate.
 */
function isDue(uses: number): boolean {
  return uses % 1024 === 0 || (uses >= 16 && (uses & (uses - 1)) === 0);
}

const names = new Map<string, string>();

/** By its text, so that whichever session knows a name means the same by it. */
function nameOf(sql: string): string {
  if (!names.has(sql)) names.set(sql, `skald_${createHash("sha256").update(sql).digest("hex").slice(0, 24)}`);
  return names.get(sql) as string;
}

/** The statements that a client's session has prepared, each with its uses. A client behind a pooler has none. */
export type Prepared = Map<string, number>;

/** Not for pg-native, or for a client in pg's own pipeline mode. Neither takes a query that speaks the protocol. */
export function canPipeline(client: PoolClient): boolean {
  const { connection, pipeline } = client as { connection?: Connection; pipeline?: boolean };
  return typeof connection?.parse === "function" && !pipeline;
}

/** Several statements in one round trip. After one that fails, the server skips the rest. */
export class Pipeline {
  readonly result: Promise<StatementResult[]>;
  /** pg replaces it, if the pool has a `query_timeout`. */
  callback!: (error?: Error) => void;
  readonly #client: PoolClient;
  readonly #statements: readonly Statement[];
  readonly #prepared: Prepared | undefined;
  readonly #outcomes: StatementResult[] = [];
  #fields: FieldDef[] = [];
  #rows: Columns[] = [];
  #written = false;

  constructor(client: PoolClient, statements: readonly Statement[], prepared: Prepared | undefined) {
    this.#client = client;
    this.#statements = statements;
    this.#prepared = prepared;
    this.result = new Promise((resolve, reject) => {
      this.callback = (error) => (error ? reject(error) : resolve(this.#outcomes));
    });
  }

  get isWritten(): boolean {
    return this.#written;
  }

  /** Sends it without waiting for the answer to the client's present query, which must be the only one, and written. */
  sendAhead(): void {
    this.#client.query(this);
    this.submit((this.#client as PoolClient & { connection: Connection }).connection);
  }

  submit(connection: Connection): void {
    if (this.#written) return;
    this.#written = true;
    connection.stream.cork();
    try {
      for (const { sql, parameters, wantsRows } of this.#statements) {
        const values = parameters.map((value) => (value === null || value === undefined ? null : String(value)));
        connection.bind({ statement: this.#parse(connection, sql), values }, true);
        if (wantsRows) connection.describe({ type: "P" }, true);
        connection.execute(null, true);
      }
      connection.sync();
    } finally {
      connection.stream.uncork();
    }
  }

  handleRowDescription({ fields }: { fields: FieldDef[] }): void {
    this.#fields = fields;
  }

  handleDataRow({ fields: values }: { fields: (string | null)[] }): void {
    if (this.#fields.length === 0) return;
    const row: Columns = {};
    this.#fields.forEach(({ name, dataTypeID }, index) => {
      const text = values[index] ?? null;
      row[name] = text === null ? null : this.#client.getTypeParser(dataTypeID, "text")(text);
    });
    this.#rows.push(row);
  }

  handleCommandComplete({ text }: { text: string }): void {
    this.#outcomes.push({ rows: this.#rows, count: Number(text.slice(text.lastIndexOf(" ") + 1)) || 0 });
    this.#fields = [];
    this.#rows = [];
  }

  handleReadyForQuery(): void {
    this.callback();
  }

  handleError(error: Error): void {
    // Some of them were skipped.
    this.#prepared?.clear();
    this.callback(error);
  }

  #parse(connection: Connection, sql: string): string {
    const name = this.#prepared ? nameOf(sql) : "";
    const uses = this.#prepared?.get(name) ?? 0;
    this.#prepared?.set(name, uses + 1);
    if (!isDue(uses)) return name;
    if (name) connection.close({ type: "S", name }, true);
    connection.parse({ name, text: sql, types: [] }, true);
    return name;
  }
}
