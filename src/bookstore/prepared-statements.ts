import type { Client, Pool } from "pg";

const maxPreparedTexts = 200;

/**
 * A pooler such as PgBouncer may give each transaction another session, which lacks the statements that the last one
 * prepared. It shows itself by giving its clients process ids of its own making.
 */
export async function leadsStraightToServer(pool: Pool): Promise<boolean> {
  const client = await pool.connect();
  // A connection that dies while it is checked out also emits an error, which would end the process.
  client.on("error", () => {});
  try {
    const [{ pid }] = (await client.query("SELECT pg_backend_pid() AS pid")).rows;
    return pid === (client as { processID?: number }).processID;
  } finally {
    client.release();
  }
}

/** Has a client name each statement with parameters, so that the server need not parse and plan it at every use. */
export function prepareStatements(client: Pick<Client, "query">): void {
  const send = client.query.bind(client) as (...given: unknown[]) => unknown;
  const statements = new Map<string, { readonly id: number; uses: number }>();
  client.query = ((text: unknown, values: unknown, ...rest: unknown[]): unknown => {
    if (typeof text !== "string" || !Array.isArray(values) || values.length === 0) return send(text, values, ...rest);
    if (!statements.has(text) && statements.size < maxPreparedTexts)
      statements.set(text, { id: statements.size, uses: 0 });
    const statement = statements.get(text);
    if (!statement) return send(text, values, ...rest);
    // A plan that was made for a small table scans all of a large one, so the name changes each time the uses double.
    const generation = Math.floor(Math.log2(Math.max(8, ++statement.uses)));
    return send({ name: `bookstore_${statement.id}_${generation}`, text }, values, ...rest);
  }) as Client["query"];
}
