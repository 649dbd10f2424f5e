// All of the barrier's SQL, the same on SQLite and PostgreSQL. Each `?` is a parameter.
// `input`, `reply` and `seen` hold what `toStoredText` writes, and an `input` that is no longer kept is empty.
// Times are milliseconds since 1970.

export const barrierFormat = 3;

/** Which of Skald's tables exist, and in which format. */
export const formatSql = {
  create: "CREATE TABLE IF NOT EXISTS skald_format (name TEXT PRIMARY KEY, version INTEGER NOT NULL)",
  find: "SELECT version FROM skald_format WHERE name = ?",
} as const;

const format1 = [
  `CREATE TABLE skald_barrier (
    command TEXT NOT NULL,
    key TEXT NOT NULL,
    namespace TEXT NOT NULL,
    saga TEXT NOT NULL,
    saga_id TEXT NOT NULL,
    step TEXT NOT NULL,
    state TEXT NOT NULL,
    input TEXT NOT NULL,
    reply TEXT,
    started_at BIGINT NOT NULL,
    undo_started_at BIGINT,
    ended_at BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (command, key)
  )`,
  "CREATE INDEX skald_barrier_ended ON skald_barrier (command, namespace, ended_at, key)",
] as const;

/** It only adds, and each new column may be left out, so replicas of format 1 that are running go on working. */
const toFormat2 = [
  "ALTER TABLE skald_barrier ADD COLUMN namespace_id TEXT",
  "ALTER TABLE skald_barrier ADD COLUMN log_partition INTEGER",
  "ALTER TABLE skald_barrier ADD COLUMN log_epoch BIGINT",
  "ALTER TABLE skald_barrier ADD COLUMN log_seq BIGINT",
  "ALTER TABLE skald_barrier ADD COLUMN seen TEXT",
  `CREATE INDEX skald_barrier_position ON skald_barrier (namespace, namespace_id, log_partition, log_epoch, log_seq)
    WHERE namespace_id IS NOT NULL`,
  `CREATE TABLE skald_horizon (
    namespace TEXT NOT NULL,
    namespace_id TEXT NOT NULL,
    log_partition INTEGER NOT NULL,
    log_epoch BIGINT NOT NULL,
    log_seq BIGINT NOT NULL,
    ended_at BIGINT NOT NULL,
    PRIMARY KEY (namespace, namespace_id, log_partition)
  )`,
  "CREATE TABLE skald_probe (token TEXT PRIMARY KEY, made_at BIGINT NOT NULL)",
] as const;

/** A new database takes the same steps as an old one, so the two cannot differ. */
export const barrierTables = [...format1, ...toFormat2] as const;

/**
 * By the format that a database has, the statements that bring it to the present one. Format 3 has the columns of format 2.
 * An earlier replica that is still running fails on an empty `input`, and so takes no emptied row for a whole one.
 */
export const barrierUpgrades = { 1: toFormat2, 2: [] } as const;

const position = "namespace_id, log_partition, log_epoch, log_seq";
const setPosition = "namespace_id = ?, log_partition = ?, log_epoch = ?, log_seq = ?";
const summaries = `SELECT command, key, namespace, saga, saga_id, step, state, started_at, undo_started_at, ended_at,
    ${position} FROM skald_barrier`;
const positions = `SELECT ${position} FROM skald_barrier WHERE namespace = ? AND namespace_id IS NOT NULL`;
const newestFirst = "ORDER BY namespace_id DESC, log_partition DESC, log_epoch DESC, log_seq DESC LIMIT 1";
const inDoubt = "state IN ('intent', 'pending')";
const setEmpty = `input = CASE WHEN ${inDoubt} THEN input ELSE '' END, seen = CASE WHEN ${inDoubt} THEN seen END, reply = NULL`;
const setState = "state = ?, reply = ?, seen = ?, undo_started_at = ?";
const updateRow = (set: string): string =>
  `UPDATE skald_barrier SET ${set} WHERE command = ? AND key = ? AND state = ?`;
const withKeys = (count: number): string => `WHERE command = ? AND key IN (${Array(count).fill("?")})`;

export const barrierSql = {
  /** A rival's insert waits here until the first one's transaction ends. Behind the horizon, nothing is inserted. */
  claim: `INSERT INTO skald_barrier (command, key, namespace, saga, saga_id, step, state, input, started_at, ${position})
    SELECT ?, ?, ?, ?, ?, ?, 'claimed', ?, ?, ?, ?, ?, ? WHERE NOT EXISTS (
      SELECT 1 FROM skald_horizon
      WHERE namespace = ? AND namespace_id = ? AND log_partition = ? AND (log_epoch, log_seq) > (?, ?))
    ON CONFLICT (command, key) DO NOTHING`,
  /** PostgreSQL adds FOR UPDATE. On SQLite, BEGIN IMMEDIATE has locked the whole database. */
  find: `SELECT namespace, saga, saga_id, step, state, input, reply, seen, started_at, undo_started_at, ${position}
    FROM skald_barrier WHERE command = ? AND key = ?`,
  update: updateRow(`${setState}, ${setPosition}`),
  updateWithoutInput: updateRow(`input = '', ${setState}, ${setPosition}`),
  /** For a row whose position stays. SQLite rewrites an index whose columns are set, even to the values that they had. */
  updateInPlace: updateRow(setState),
  updateInPlaceWithoutInput: updateRow(`input = '', ${setState}`),
  savepoint: "SAVEPOINT skald_handler",
  rollBack: "ROLLBACK TO SAVEPOINT skald_handler",
  lastPosition: `${positions} ${newestFirst}`,
  previousPosition: `${positions} AND (namespace_id, log_partition) < (?, ?) ${newestFirst}`,
  nextCommand: "SELECT command FROM skald_barrier WHERE command > ? ORDER BY command LIMIT 1",
  /** The `|| ''` keeps the planner on the primary key: by the other indexes it would sort all rows for each page. */
  page: `${summaries} WHERE command = ? AND key > ? AND namespace || '' = ? ORDER BY key LIMIT ?`,
  findMany: (keyCount: number): string => `${summaries} ${withKeys(keyCount)}`,
  marked: `${summaries} WHERE command = ? AND namespace = ? AND (ended_at, key) > (?, ?) AND ended_at <= ?
    ORDER BY ended_at, key LIMIT ?`,
  markEnded: (keyCount: number): string => `UPDATE skald_barrier SET ended_at = ? ${withKeys(keyCount)}`,
  markEmptied: (keyCount: number): string => `UPDATE skald_barrier SET ended_at = ?, ${setEmpty} ${withKeys(keyCount)}`,
  markEndedIn: (keyCount: number): string =>
    `UPDATE skald_barrier SET ended_at = ?, ${setPosition} ${withKeys(keyCount)}`,
  markEmptiedIn: (keyCount: number): string =>
    `UPDATE skald_barrier SET ended_at = ?, ${setPosition}, ${setEmpty} ${withKeys(keyCount)}`,
  findHorizon: `SELECT ${position}, ended_at FROM skald_horizon WHERE namespace = ?`,
  raiseHorizon: (logCount: number): string => `INSERT INTO skald_horizon (namespace, ${position}, ended_at)
    VALUES ${Array(logCount).fill("(?, ?, ?, ?, ?, ?)")}
    ON CONFLICT (namespace, namespace_id, log_partition)
    DO UPDATE SET log_epoch = excluded.log_epoch, log_seq = excluded.log_seq
    WHERE (skald_horizon.log_epoch, skald_horizon.log_seq) < (excluded.log_epoch, excluded.log_seq)`,
  dateHorizon:
    "UPDATE skald_horizon SET ended_at = ? WHERE namespace = ? AND namespace_id = ? AND log_partition = ? AND ended_at < ?",
  remove: (keyCount: number): string => `DELETE FROM skald_barrier ${withKeys(keyCount)}`,
  deleteEnded: `DELETE FROM skald_barrier WHERE (command, key) IN (
    SELECT command, key FROM skald_barrier WHERE command = ? AND namespace = ? AND ended_at BETWEEN 1 AND ? LIMIT ?)`,
  addProbe: "INSERT INTO skald_probe (token, made_at) VALUES (?, ?)",
  findProbe: "SELECT made_at FROM skald_probe WHERE token = ?",
  removeProbe: "DELETE FROM skald_probe WHERE token = ? OR made_at < ?",
} as const;
