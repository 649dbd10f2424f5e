import type { DatabaseSpec, Databases } from "../databases.js";
import { isPostgres, query, type Tx, write } from "../sql.js";

/** Something that really happened at an outside system. Entries are only ever added. */
export interface Entry<Kind extends string = string> {
  readonly id: string;
  readonly kind: Kind;
  readonly orderId: string;
  readonly cents: number;
  /** The earlier entry that this one acts on, or a mail's address. */
  readonly target: string | null;
}

/** The answer to a request whose key was stopped before it arrived. */
export interface Stopped {
  readonly status: "stopped";
}

/** Why a request fails, unless its key turns out to have an answer. */
class Refusal extends Error {}

export function systemDatabase(name: string): DatabaseSpec {
  return { name, format: 1, create };
}

async function create(tx: Tx): Promise<void> {
  await query(tx, "CREATE TABLE outage (down INTEGER NOT NULL)");
  await query(tx, "INSERT INTO outage VALUES (0)");
  await query(tx, "CREATE TABLE answers (key TEXT PRIMARY KEY, answer TEXT)");
  await query(
    tx,
    `CREATE TABLE ledger (number ${isPostgres(tx) ? "BIGSERIAL" : "INTEGER"} PRIMARY KEY,
      kind TEXT NOT NULL, order_id TEXT NOT NULL, cents BIGINT NOT NULL, target TEXT)`,
  );
  await query(tx, "CREATE INDEX ledger_target ON ledger (target)");
}

/**
 * A simulated third party, with a database that no service shares. Like a real one it knows nothing of sagas: only its
 * idempotency keys stand between a repeated request and a second entry in its ledger.
 */
export abstract class OutsideSystem<Kind extends string> {
  readonly #databases: Databases;
  readonly #spec: DatabaseSpec;
  readonly #idPrefix: string;
  readonly #selectEntries: string;

  constructor(databases: Databases, spec: DatabaseSpec, idPrefix: string) {
    this.#databases = databases;
    this.#spec = spec;
    this.#idPrefix = `${idPrefix}-`;
    this.#selectEntries = `SELECT '${idPrefix}-' || number AS id, kind, order_id AS "orderId", cents, target FROM ledger`;
  }

  /** While it is down, every request throws. The switch is in the database, so any process can flip it. */
  async setOutage(down: boolean): Promise<void> {
    await this.#databases.transaction(this.#spec, (tx) => query(tx, "UPDATE outage SET down = ?", Number(down)));
  }

  /** Oldest first. An outage does not hide it. */
  ledger(): Promise<Entry<Kind>[]> {
    return this.#databases.transaction(this.#spec, (tx) => query(tx, `${this.#selectEntries} ORDER BY number`));
  }

  /**
   * Serves a request, or repeats the answer that its key already has. Most keys are new, so `serve` runs first, and is
   * rolled back unless its answer is the first to be stored under the key. It must have no effect but its SQL.
   */
  protected async once<Answer>(key: string, serve: (tx: Tx) => Promise<Answer>): Promise<Answer> {
    const serveAsNew = async (tx: Tx): Promise<Answer> => {
      const answer = await serve(tx);
      // A second request under the key waits here until the first has committed or rolled back.
      const store = "INSERT INTO answers SELECT ?, ? FROM outage WHERE down = 0 ON CONFLICT (key) DO NOTHING";
      if (await write(tx, store, key, JSON.stringify(answer))) return answer;
      throw new Refusal(`the ${this.#spec.name} is down`);
    };
    try {
      return await this.#databases.transaction(this.#spec, serveAsNew, { idempotent: true });
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      const recall = (tx: Tx): Promise<{ answer: string }[]> =>
        query(tx, "SELECT answer FROM answers, outage WHERE key = ? AND down = 0", key);
      const [known] = await this.#databases.transaction(this.#spec, recall, { idempotent: true });
      if (!known) throw new Error(error.message);
      return JSON.parse(known.answer);
    }
  }

  /** Adds an entry, and returns its id. */
  protected async record(
    tx: Tx,
    kind: Kind,
    orderId: string,
    cents = 0,
    target: string | null = null,
  ): Promise<string> {
    const insert = "INSERT INTO ledger (kind, order_id, cents, target) VALUES (?, ?, ?, ?) RETURNING number";
    const [entry] = await query<{ number: number }>(tx, insert, kind, orderId, cents, target);
    return `${this.#idPrefix}${entry?.number}`;
  }

  /** Finds an entry of one of some kinds and locks it, with the kinds of the entries that have acted on it. */
  protected async find(tx: Tx, id: string, ...kinds: Kind[]): Promise<Entry<Kind> & { since: Kind[] }> {
    const number = Number.parseInt(id.slice(this.#idPrefix.length), 10) || 0;
    const lock = isPostgres(tx) ? " FOR UPDATE" : "";
    const [entry] = await query<Entry<Kind>>(tx, `${this.#selectEntries} WHERE number = ?${lock}`, number);
    if (entry?.id !== id || !kinds.includes(entry.kind)) {
      throw new Refusal(`the ${this.#spec.name} has no ${kinds.join(" or ")} with that id`);
    }
    const later = await query<Entry<Kind>>(tx, `${this.#selectEntries} WHERE target = ?`, id);
    return { ...entry, since: later.map(({ kind }) => kind) };
  }
}
