import { setImmediate as nextTurn } from "node:timers/promises";
import { SkaldError } from "../../core/errors.js";
import { fromStoredText, toStoredText } from "../../core/json-form.js";
import { andThen, type MaybePromise } from "../../runtime/maybe-promise.js";
import { type KeyOptions, readKeys } from "../../transport/key-settings.js";
import { countKey, encryptedTextPrefix, type KeyCounts, type Keys, keyIdLength } from "../../transport/keys.js";
import type { Row } from "../barrier/row.js";
import type { StoreCipher } from "./cipher.js";
import type { Columns, Connection, Driver, Parameter } from "./driver.js";
import { untilDone } from "./tables.js";

type PayloadColumn = "input" | "reply" | "seen";
type RowName = Pick<Row, "command" | "key">;

/** The reply of a command that returns nothing, which says no more than the row's state. */
const emptyOutput = toStoredText({ outcome: "done", output: {} });

const isEncrypted = (column: string): string => `${column} LIKE '${encryptedTextPrefix}%'`;

/** The key's id; or "" for a payload in the clear, which a column has if the condition holds; or NULL. */
const keyIn = (column: string, hasPayload: string): string =>
  `CASE WHEN ${isEncrypted(column)} THEN substr(${column}, ${encryptedTextPrefix.length + 1}, ${keyIdLength})
    WHEN ${hasPayload} THEN '' END`;

const countIn = (table: string, column: string, hasPayload = "1 = 1"): string =>
  `SELECT ${keyIn(column, hasPayload)} AS key_id, count(*) AS uses FROM ${table} GROUP BY 1`;

const cipherSql = {
  findMarks: `SELECT token FROM skald_probe WHERE ${isEncrypted("token")}`,
  /** A mark is a probe that never expires, since a role with the least grants may write those. */
  addMark: `INSERT INTO skald_probe (token, made_at) VALUES (?, ${Number.MAX_SAFE_INTEGER}) ON CONFLICT (token) DO NOTHING`,
  removeMark: "DELETE FROM skald_probe WHERE token = ?",
  /** In pages, so that no command waits long for the database. */
  keysOfRows: `SELECT command, key, ${keyIn("input", "input NOT IN ('', 'null')")} AS input,
    ${keyIn("reply", `reply <> '${emptyOutput}' AND (reply LIKE '%"output"%' OR reply LIKE '%"data"%')`)} AS reply,
    ${keyIn("seen", `seen LIKE '%"value"%'`)} AS seen
    FROM skald_barrier WHERE (command, key) > (?, ?) ORDER BY command, key LIMIT 2000`,
  otherCounts: [
    countIn("skald_outbox", "body"),
    countIn("skald_sent", "body"),
    countIn("skald_notes", "value", "kind IN ('failure', 'action')"),
  ],
} as const;

/** Most rows have a column that only says "done" or "as sent", and encrypting those would hide nothing. */
const holdsPayload: { [Column in PayloadColumn]: (value: Row[Column]) => boolean } = {
  input: (input) => input !== null,
  reply: (reply) => (reply?.outcome === "done" ? reply.output : (reply as { data?: unknown }).data) !== undefined,
  seen: (seen) => typeof seen?.input === "object" || typeof seen?.output === "object",
};

export class SqlCipher<Tx> implements StoreCipher {
  keys: Keys;
  /** Refuses keys that do not go with the database, and then marks it. The barrier's tables must exist. */
  admit = untilDone(() => this.#mark());
  readonly #driver: Driver<Tx>;
  readonly #hasOwnKeys: boolean;

  constructor(driver: Driver<Tx>, options: KeyOptions) {
    this.#driver = driver;
    this.#hasOwnKeys = options.keys !== undefined || options.keysFile !== undefined;
    this.keys = readKeys(options);
  }

  adopt(keys: Keys): void {
    if (this.#hasOwnKeys || !keys.given || keys === this.keys) return;
    this.keys = keys;
    this.admit = untilDone(() => this.#mark());
  }

  /** One column of a barrier row as it is stored. It opens in no other row or column. */
  pack<Column extends PayloadColumn>(row: Row, column: Column): string {
    const text = toStoredText(row[column]);
    const saysOnlyDone = column === "reply" && text === emptyOutput;
    const encrypts = this.keys.current !== undefined && !saysOnlyDone && holdsPayload[column](row[column]);
    return encrypts ? this.keys.encryptText(text, placeOf(row, column)) : text;
  }

  unpack<Column extends PayloadColumn>(row: RowName, found: Columns, column: Column): Row[Column] {
    return fromStoredText<Row[Column]>(this.keys.decryptText(found[column] as string, placeOf(row, column)));
  }

  requireFit({ all }: Pick<Connection<unknown>, "all">): MaybePromise<string[]> {
    return andThen(all(cipherSql.findMarks), (found) => {
      const marked = found.map(({ token }) => String(token).slice(encryptedTextPrefix.length));
      const lacking = marked.find((id) => !this.keys.ids.includes(id));
      if (lacking) throw new SkaldError("invalid", this.keys.lack("this database", lacking));
      return marked;
    });
  }

  async count(): Promise<KeyCounts> {
    const counts: KeyCounts = {};
    const query = async (sql: string, ...parameters: Parameter[]): Promise<Columns[]> => {
      await nextTurn();
      return this.#driver.transaction(({ all }) => all(sql, ...parameters));
    };
    for (let last: Columns | undefined = { command: "", key: "" }; last; ) {
      const page: Columns[] = await query(cipherSql.keysOfRows, last.command as string, last.key as string);
      for (const { input, reply, seen } of page) {
        for (const id of new Set([input, reply, seen])) if (id !== null) countKey(counts, id as string);
      }
      last = page.at(-1);
    }
    for (const sql of cipherSql.otherCounts) {
      for (const { key_id, uses } of await query(sql))
        if (key_id !== null) countKey(counts, key_id as string, Number(uses));
    }
    return counts;
  }

  async #mark(): Promise<void> {
    const { current } = this.keys;
    const marked = await this.#driver.transaction((connection) => this.requireFit(connection));
    if (marked.join() === (current ?? "")) return;
    // Unlocked, two replicas that start together could each add a key that the other lacks, or remove each other's mark.
    await this.#driver.changeTables(async (connection) => {
      const others = (await this.requireFit(connection)).filter((id) => id !== current);
      if (current) await connection.run(cipherSql.addMark, encryptedTextPrefix + current);
      for (const id of others) await connection.run(cipherSql.removeMark, encryptedTextPrefix + id);
    });
  }
}

function placeOf({ command, key }: RowName, column: PayloadColumn): string {
  return `the ${column} of row ${command} ${key}`;
}
