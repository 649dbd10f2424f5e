// The witness's SQL, the same on SQLite and PostgreSQL.

import type { StoreCipher } from "../../participants/stores/cipher.js";
import type { Columns, Connection, Driver, Parameter } from "../../participants/stores/driver.js";
import { andThen, type MaybePromise } from "../../runtime/maybe-promise.js";
import { encryptRow, type OutboxRow, type Scope } from "./outbox-row.js";
import { addRow, marks, removeRows } from "./outbox-sql.js";
import type { NoteScope, SentCopy, StoredNote, WitnessTables } from "./witness.js";

export const witnessFormat = 1;

export const witnessTables = [
  `CREATE TABLE skald_notes (
    source TEXT NOT NULL,
    namespace TEXT NOT NULL,
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    revision BIGINT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (source, namespace, kind, id)
  )`,
  `CREATE TABLE skald_sent (
    id TEXT PRIMARY KEY,
    source TEXT NOT NULL,
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    seq BIGINT NOT NULL,
    sent_at BIGINT NOT NULL
  )`,
  "CREATE INDEX skald_sent_seq ON skald_sent (source, namespace, seq)",
] as const;

const ofScope = "source = ? AND namespace = ? AND kind = ?";
const selectNotes = `SELECT id, revision, value FROM skald_notes WHERE ${ofScope}`;
const insertNote = `INSERT INTO skald_notes (source, namespace, kind, id, revision, value) VALUES (?, ?, ?, ?, 1, ?)
  ON CONFLICT (source, namespace, kind, id)`;
const selectCopies = "SELECT id, name, body, seq, sent_at FROM skald_sent WHERE source = ? AND namespace = ?";

const witnessSql = {
  notesAfter: `${selectNotes} AND id > ? ORDER BY id LIMIT ?`,
  putNote: `${insertNote} DO UPDATE SET value = excluded.value, revision = skald_notes.revision + 1`,
  addNote: `${insertNote} DO NOTHING`,
  swapNote: `UPDATE skald_notes SET value = ?, revision = revision + 1 WHERE ${ofScope} AND id = ? AND revision = ?`,
  dropNote: `DELETE FROM skald_notes WHERE ${ofScope} AND id = ?`,
  keepCopy: `INSERT INTO skald_sent (id, source, namespace, name, body, seq, sent_at) VALUES (?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (id) DO UPDATE SET seq = excluded.seq, sent_at = excluded.sent_at`,
  copiesUpTo: `${selectCopies} AND seq <= ? ORDER BY seq LIMIT ?`,
  copiesAbove: `${selectCopies} AND seq > ? ORDER BY seq LIMIT ?`,
  /** By its time too: another replica may have sent the event again since this copy was read. */
  dropCopy: "DELETE FROM skald_sent WHERE id = ? AND sent_at = ?",
} as const;

export class SqlWitness<Tx> implements WitnessTables {
  readonly #driver: Driver<Tx>;
  readonly #cipher: StoreCipher;
  readonly #open: () => MaybePromise<void>;

  constructor(driver: Driver<Tx>, cipher: StoreCipher, open: () => MaybePromise<void>) {
    this.#driver = driver;
    this.#cipher = cipher;
    this.#open = open;
  }

  async findNotes(scope: NoteScope, ids: readonly string[]): Promise<StoredNote[]> {
    return (await this.#all(`${selectNotes} AND id IN (${marks(ids)})`, ...keyOf(scope), ...ids)).map((found) =>
      this.#readNote(scope, found),
    );
  }

  async notesAfter(scope: NoteScope, id: string, limit: number): Promise<StoredNote[]> {
    return (await this.#all(witnessSql.notesAfter, ...keyOf(scope), id, limit)).map((found) =>
      this.#readNote(scope, found),
    );
  }

  async putNote(scope: NoteScope, id: string, value: string): Promise<void> {
    await this.#run(witnessSql.putNote, ...keyOf(scope), id, this.#encrypt(scope, id, value));
  }

  async swapNote(scope: NoteScope, id: string, revision: number, clear: string): Promise<boolean> {
    const value = this.#encrypt(scope, id, clear);
    const changed = await (revision === 0
      ? this.#run(witnessSql.addNote, ...keyOf(scope), id, value)
      : this.#run(witnessSql.swapNote, value, ...keyOf(scope), id, revision));
    return changed > 0;
  }

  async dropNote(scope: NoteScope, id: string): Promise<void> {
    await this.#run(witnessSql.dropNote, ...keyOf(scope), id);
  }

  async handledAmong(command: string, keys: readonly string[]): Promise<string[]> {
    const sql = `SELECT key FROM skald_barrier WHERE command = ? AND ended_at > 0 AND key IN (${marks(keys)})`;
    return (await this.#all(sql, command, ...keys)).map(({ key }) => key as string);
  }

  async keepCopies({ source, namespace }: Scope, copies: readonly SentCopy[]): Promise<void> {
    const ids = copies.map(({ id }) => id);
    await this.#transaction((connection) =>
      andThen(removeRows(connection, ids), () =>
        inTurn(copies, (copy) => {
          const { id, name, body, seq, sentAt } = encryptRow(this.#cipher.keys, copy);
          return connection.run(witnessSql.keepCopy, id, source, namespace, name, body, seq, sentAt);
        }),
      ),
    );
  }

  async copiesOutside({ source, namespace }: Scope, upTo: number, above: number, limit: number): Promise<SentCopy[]> {
    const low = await this.#all(witnessSql.copiesUpTo, source, namespace, upTo, limit);
    const high = await this.#all(witnessSql.copiesAbove, source, namespace, above, limit - low.length);
    return [...low, ...high].map(
      ({ id, name, body, seq, sent_at }) => ({ id, name, body, seq: Number(seq), sentAt: Number(sent_at) }) as SentCopy,
    );
  }

  async dropCopies(copies: readonly SentCopy[], again: readonly OutboxRow[]): Promise<void> {
    await this.#transaction((connection) =>
      andThen(
        inTurn(copies, ({ id, sentAt }) => connection.run(witnessSql.dropCopy, id, sentAt)),
        () => inTurn(again, (row) => addRow(connection, encryptRow(this.#cipher.keys, row))),
      ),
    );
  }

  /** The other kinds hold no payload, and are kept for ever, so they would keep an old key in use. */
  #encrypt({ kind }: NoteScope, id: string, value: string): string {
    return kind === "failure" || kind === "action" ? this.#cipher.keys.encryptText(value, `${kind} note ${id}`) : value;
  }

  #readNote({ kind }: NoteScope, { id, revision, value }: Columns): StoredNote {
    const clear = this.#cipher.keys.decryptText(value as string, `${kind} note ${id}`);
    return { id: id as string, revision: Number(revision), value: clear };
  }

  #all(sql: string, ...parameters: Parameter[]): Promise<Columns[]> {
    return this.#transaction(({ all }) => all(sql, ...parameters));
  }

  #run(sql: string, ...parameters: Parameter[]): Promise<number> {
    return this.#transaction(({ run }) => run(sql, ...parameters));
  }

  async #transaction<T>(work: (connection: Connection<Tx>) => MaybePromise<T>): Promise<T> {
    await this.#open();
    return this.#driver.transaction(work);
  }
}

function keyOf({ source, namespace, kind }: NoteScope): Parameter[] {
  return [source, namespace, kind];
}

function inTurn<T>(items: readonly T[], work: (item: T) => MaybePromise<unknown>): MaybePromise<unknown> {
  return items.reduce<MaybePromise<unknown>>((before, item) => andThen(before, () => work(item)), undefined);
}
