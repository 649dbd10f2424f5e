// All of the SQL for events, the same on SQLite and PostgreSQL.
import { SkaldError } from "../../core/errors.js";
import { barrierSql, formatSql } from "../../participants/stores/barrier-sql.js";
import type { StoreCipher } from "../../participants/stores/cipher.js";
import type { Columns, Driver, Transaction } from "../../participants/stores/driver.js";
import { andThen, type MaybePromise } from "../../runtime/maybe-promise.js";
import { type Backlog, decryptRow, encryptRow, type OutboxRow, startPrefix } from "./outbox-row.js";
import { addRow, removeRows } from "./outbox-sql.js";
import type { EventTables, Mark } from "./tables.js";
import { SqlWitness } from "./witness-sql.js";

export const eventsFormat = 1;

export const eventTables = [
  `CREATE TABLE skald_outbox (
    id TEXT PRIMARY KEY,
    source TEXT NOT NULL,
    namespace TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    due_at BIGINT NOT NULL DEFAULT 0
  )`,
  "CREATE INDEX skald_outbox_due ON skald_outbox (source, kind, due_at, created_at)",
  `CREATE TABLE skald_marks (
    command TEXT NOT NULL,
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    value BIGINT NOT NULL,
    PRIMARY KEY (command, namespace, name)
  )`,
] as const;

/** A lease that ends further off than any could is from before the clock was set back. */
const isDue = "due_at NOT BETWEEN ? AND ?";

const eventSql = {
  backlog: `SELECT source, namespace, kind, count(*) AS unsent, min(created_at) AS oldest
    FROM skald_outbox GROUP BY source, namespace, kind`,
  holdsStart: "SELECT 1 AS found FROM skald_outbox WHERE id LIKE ? AND namespace IN (?, '') LIMIT 1",
  holdsMore: "SELECT 1 AS found FROM skald_outbox WHERE source = ? LIMIT 1 OFFSET ?",
  /** PostgreSQL checks the outer condition again after waiting for a rival, so that only one replica gets a row. */
  lease: `UPDATE skald_outbox SET due_at = ? WHERE ${isDue} AND id IN (
      SELECT id FROM skald_outbox WHERE source = ? AND kind = ? AND namespace IN (?, '') AND ${isDue}
      ORDER BY due_at, created_at LIMIT ?)
    RETURNING id, source, namespace, kind, name, body, created_at`,
  findMark: "SELECT value FROM skald_marks WHERE command = ? AND namespace = ? AND name = ?",
  raiseMark: `INSERT INTO skald_marks (command, namespace, name, value) VALUES (?, ?, ?, ?)
    ON CONFLICT (command, namespace, name) DO UPDATE SET value = excluded.value WHERE skald_marks.value < excluded.value`,
  newestHandled:
    "SELECT max(ended_at) AS at FROM skald_barrier WHERE command = ? AND namespace = ? AND ended_at BETWEEN 1 AND ?",
} as const;

export class SqlEvents<Tx> implements EventTables<Tx> {
  readonly #driver: Driver<Tx>;
  readonly #cipher: StoreCipher;
  readonly open: () => MaybePromise<void>;
  readonly witness: SqlWitness<Tx>;

  constructor(driver: Driver<Tx>, cipher: StoreCipher, open: () => MaybePromise<void>) {
    this.#driver = driver;
    this.#cipher = cipher;
    this.open = open;
    this.witness = new SqlWitness(driver, cipher, open);
  }

  admit(tx: Tx): MaybePromise<void> {
    const find = (): MaybePromise<Columns[]> => this.#driver.connectionOf(tx).all(formatSql.find, "events");
    return andThen(andThen(this.#driver.requireTransaction(tx), find), ([found]) => {
      if (Number(found?.version) === eventsFormat)
        return andThen(this.#cipher.requireFit(this.#driver.connectionOf(tx)), () => {});
      const has = found ? `an outbox of format ${found.version}` : "no outbox until its participant has been started";
      throw new SkaldError("invalid", `this database has ${has}, and this Skald needs one of format ${eventsFormat}`);
    });
  }

  guardOf(tx: Tx): Transaction<Tx>["guard"] | undefined {
    return (this.#driver.connectionOf(tx) as Partial<Transaction<Tx>>).guard;
  }

  holdsMore(tx: Tx, source: string, count: number): MaybePromise<boolean> {
    return andThen(this.#driver.connectionOf(tx).all(eventSql.holdsMore, source, count), (found) => found.length > 0);
  }

  add(tx: Tx, row: OutboxRow): MaybePromise<unknown> {
    return addRow(this.#driver.connectionOf(tx), encryptRow(this.#cipher.keys, row));
  }

  async backlog(): Promise<Backlog[]> {
    await this.open();
    const found = await this.#driver.transaction(({ all }) => all(eventSql.backlog));
    return found.map(
      ({ unsent, oldest, ...of }) => ({ ...of, count: Number(unsent), oldestAt: Number(oldest) }) as Backlog,
    );
  }

  async holdsStart(saga: string, id: string, namespace: string): Promise<boolean> {
    const pattern = `${startPrefix(saga, id)}%`;
    await this.open();
    const found = await this.#driver.transaction(({ all }) => all(eventSql.holdsStart, pattern, namespace));
    return found.length > 0;
  }

  async lease(
    { source, namespace, kind }: Pick<OutboxRow, "source" | "namespace" | "kind">,
    now: number,
    forMs: number,
    limit: number,
  ): Promise<OutboxRow[]> {
    const leased = [now + 1, now + 2 * forMs];
    await this.open();
    const found = await this.#driver.transaction(({ all }) =>
      all(eventSql.lease, now + forMs, ...leased, source, kind, namespace, ...leased, limit),
    );
    return found
      .map(({ created_at, ...row }) => this.#readable({ ...row, createdAt: Number(created_at) } as OutboxRow))
      .sort((a, b) => a.createdAt - b.createdAt);
  }

  /** Whoever sends the row meets the error again, and reports it. */
  #readable(row: OutboxRow): OutboxRow {
    try {
      return decryptRow(this.#cipher.keys, row);
    } catch {
      return row;
    }
  }

  async remove(ids: readonly string[]): Promise<void> {
    await this.#driver.transaction((connection) => removeRows(connection, ids));
  }

  markHandled(tx: Tx, command: string, key: string, at: number): MaybePromise<unknown> {
    return this.#driver.connectionOf(tx).run(barrierSql.markEnded(1), at, command, key);
  }

  readMark(tx: Tx, { command, namespace, name }: Mark): MaybePromise<number | undefined> {
    const found = this.#driver.connectionOf(tx).all(eventSql.findMark, command, namespace, name);
    return andThen(found, ([row]) => row && Number(row.value));
  }

  async raiseHorizon(command: string, namespace: string, before: number): Promise<number> {
    await this.open();
    return this.#driver.transaction(({ all, run }) =>
      andThen(all(eventSql.newestHandled, command, namespace, before), ([newest]) => {
        const at = Number(newest?.at ?? 0);
        return at && andThen(run(eventSql.raiseMark, command, namespace, "horizon", at), () => at);
      }),
    );
  }
}
