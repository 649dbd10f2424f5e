-- The barrier's SQL, format 3, for SQLite and PostgreSQL. docs/other-languages.md says when each statement runs.
-- A "name:" line names each statement and lists its parameters. On PostgreSQL, number each ? as $1, $2 and so on.

-- name: createFormats
CREATE TABLE IF NOT EXISTS skald_format (name TEXT PRIMARY KEY, version INTEGER NOT NULL);

-- name: findFormat ('barrier')
-- Without a row, run createTable, createIndex and upgrade, then recordFormat. With version 1, run upgrade, then
-- raiseFormat. With version 2, run raiseFormat. Refuse a version above 3. Do it all in one transaction.
SELECT version FROM skald_format WHERE name = ?;

-- name: recordFormat
INSERT INTO skald_format (name, version) VALUES ('barrier', 3);

-- name: raiseFormat
UPDATE skald_format SET version = 3 WHERE name = 'barrier';

-- name: createTable
-- command is participant.command. input and reply hold JSON, after "typed:" if it is in the form of docs/values.md.
-- An input that is no longer kept is empty. A done or rejected row without a reply has been emptied: it answers a run,
-- a settle or the undo of done work with a final retry. Times are milliseconds since 1970.
-- state is claimed (never committed), intent, pending, done, rejected, fenced or undone.
CREATE TABLE skald_barrier (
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
);

-- name: createIndex
CREATE INDEX skald_barrier_ended ON skald_barrier (command, namespace, ended_at, key);

-- name: upgrade
-- A position is the four values namespaceId, partition, epoch and seq. All are NULL for a command without one.
-- seen holds what the schemas made of input and output, for the undo. A participant without such schemas leaves it NULL.
ALTER TABLE skald_barrier ADD COLUMN namespace_id TEXT;
ALTER TABLE skald_barrier ADD COLUMN log_partition INTEGER;
ALTER TABLE skald_barrier ADD COLUMN log_epoch BIGINT;
ALTER TABLE skald_barrier ADD COLUMN log_seq BIGINT;
ALTER TABLE skald_barrier ADD COLUMN seen TEXT;
CREATE INDEX skald_barrier_position ON skald_barrier (namespace, namespace_id, log_partition, log_epoch, log_seq)
WHERE namespace_id IS NOT NULL;
CREATE TABLE skald_horizon (
  namespace TEXT NOT NULL,
  namespace_id TEXT NOT NULL,
  log_partition INTEGER NOT NULL,
  log_epoch BIGINT NOT NULL,
  log_seq BIGINT NOT NULL,
  ended_at BIGINT NOT NULL,
  PRIMARY KEY (namespace, namespace_id, log_partition)
);
CREATE TABLE skald_probe (token TEXT PRIMARY KEY, made_at BIGINT NOT NULL);

-- name: claim (command, key, namespace, saga, id, step, input, now, position, namespace, position)
-- A rival's insert waits here until the first one's transaction ends. Behind the horizon, nothing is inserted.
INSERT INTO skald_barrier (command, key, namespace, saga, saga_id, step, state, input, started_at,
  namespace_id, log_partition, log_epoch, log_seq)
SELECT ?, ?, ?, ?, ?, ?, 'claimed', ?, ?, ?, ?, ?, ? WHERE NOT EXISTS (
  SELECT 1 FROM skald_horizon
  WHERE namespace = ? AND namespace_id = ? AND log_partition = ? AND (log_epoch, log_seq) > (?, ?)
) ON CONFLICT (command, key) DO NOTHING;

-- name: find (command, key)
-- On PostgreSQL add FOR UPDATE. On SQLite begin the transaction with BEGIN IMMEDIATE.
-- If it finds no row, the command is older than what was pruned: roll back and answer retry.
SELECT namespace, saga, saga_id, step, state, input, reply, seen, started_at, undo_started_at,
  namespace_id, log_partition, log_epoch, log_seq
FROM skald_barrier WHERE command = ? AND key = ?;

-- name: update (new state, reply, seen, undo_started_at, position, command, key, previous state)
-- The position is the later of the row's and the command's. If it changes no row, roll back and answer retry.
UPDATE skald_barrier SET state = ?, reply = ?, seen = ?, undo_started_at = ?,
  namespace_id = ?, log_partition = ?, log_epoch = ?, log_seq = ?
WHERE command = ? AND key = ? AND state = ?;

-- name: updateWithoutInput (as update)
-- For a row whose input nothing will read: one that is neither in doubt, nor done and undoable.
UPDATE skald_barrier SET input = '', state = ?, reply = ?, seen = ?, undo_started_at = ?,
  namespace_id = ?, log_partition = ?, log_epoch = ?, log_seq = ?
WHERE command = ? AND key = ? AND state = ?;

-- name: updateInPlace (as update, without the position)
-- Optional, and cheaper for a row whose position stays.
UPDATE skald_barrier SET state = ?, reply = ?, seen = ?, undo_started_at = ? WHERE command = ? AND key = ? AND state = ?;

-- name: updateInPlaceWithoutInput (as updateInPlace)
UPDATE skald_barrier SET input = '', state = ?, reply = ?, seen = ?, undo_started_at = ?
WHERE command = ? AND key = ? AND state = ?;

-- name: savepoint
SAVEPOINT skald_handler;

-- name: rollBack
-- After a rejection: drops the handler's writes, and keeps the claim.
ROLLBACK TO SAVEPOINT skald_handler;

-- name: lastPosition (namespace)
-- This, then previousPosition until it finds nothing, gives the newest position of each log. Add those of findHorizon.
SELECT namespace_id, log_partition, log_epoch, log_seq FROM skald_barrier
WHERE namespace = ? AND namespace_id IS NOT NULL
ORDER BY namespace_id DESC, log_partition DESC, log_epoch DESC, log_seq DESC LIMIT 1;

-- name: previousPosition (namespace, namespaceId and partition of the position found last)
SELECT namespace_id, log_partition, log_epoch, log_seq FROM skald_barrier
WHERE namespace = ? AND namespace_id IS NOT NULL AND (namespace_id, log_partition) < (?, ?)
ORDER BY namespace_id DESC, log_partition DESC, log_epoch DESC, log_seq DESC LIMIT 1;

-- name: nextCommand (the command before, or '')
-- Lists the commands that have rows, so that those which have left the contract are pruned too.
SELECT command FROM skald_barrier WHERE command > ? ORDER BY command LIMIT 1;

-- name: page (command, last key of the page before, namespace, page size)
-- The || '' keeps the planner on the primary key.
SELECT command, key, namespace, saga, saga_id, step, state, started_at, undo_started_at, ended_at,
  namespace_id, log_partition, log_epoch, log_seq FROM skald_barrier
WHERE command = ? AND key > ? AND namespace || '' = ? ORDER BY key LIMIT ?;

-- name: findMany (command, one or more keys)
SELECT command, key, namespace, saga, saga_id, step, state, started_at, undo_started_at, ended_at,
  namespace_id, log_partition, log_epoch, log_seq FROM skald_barrier
WHERE command = ? AND key IN (?);

-- name: marked (command, namespace, ended_at and key that ended the page before, latest ended_at, page size)
-- Rows that are not marked lie from (0, '') to 0, and those to delete from (1, '') to 30 days ago.
SELECT command, key, namespace, saga, saga_id, step, state, started_at, undo_started_at, ended_at,
  namespace_id, log_partition, log_epoch, log_seq FROM skald_barrier
WHERE command = ? AND namespace = ? AND (ended_at, key) > (?, ?) AND ended_at <= ? ORDER BY ended_at, key LIMIT ?;

-- name: markEnded (now, command, one or more keys)
-- It keeps the payloads. With 0 for now, it takes the mark back.
UPDATE skald_barrier SET ended_at = ? WHERE command = ? AND key IN (?);

-- name: markEmptied (now, command, one or more keys)
-- For rows without a position.
UPDATE skald_barrier SET ended_at = ?, input = CASE WHEN state IN ('intent', 'pending') THEN input ELSE '' END,
  seen = CASE WHEN state IN ('intent', 'pending') THEN seen END, reply = NULL
WHERE command = ? AND key IN (?);

-- name: markEndedIn (now, the position in the engine's answer, command, one or more keys)
UPDATE skald_barrier SET ended_at = ?, namespace_id = ?, log_partition = ?, log_epoch = ?, log_seq = ?
WHERE command = ? AND key IN (?);

-- name: markEmptiedIn (as markEndedIn)
UPDATE skald_barrier SET ended_at = ?, namespace_id = ?, log_partition = ?, log_epoch = ?, log_seq = ?,
  input = CASE WHEN state IN ('intent', 'pending') THEN input ELSE '' END,
  seen = CASE WHEN state IN ('intent', 'pending') THEN seen END, reply = NULL
WHERE command = ? AND key IN (?);

-- name: findHorizon (namespace)
SELECT namespace_id, log_partition, log_epoch, log_seq, ended_at FROM skald_horizon WHERE namespace = ?;

-- name: raiseHorizon (namespace, position and ended_at of a row to delete)
-- Commit this and dateHorizon before remove.
INSERT INTO skald_horizon (namespace, namespace_id, log_partition, log_epoch, log_seq, ended_at) VALUES (?, ?, ?, ?, ?, ?)
ON CONFLICT (namespace, namespace_id, log_partition)
DO UPDATE SET log_epoch = excluded.log_epoch, log_seq = excluded.log_seq
WHERE (skald_horizon.log_epoch, skald_horizon.log_seq) < (excluded.log_epoch, excluded.log_seq);

-- name: dateHorizon (ended_at, namespace, namespaceId, partition, ended_at)
UPDATE skald_horizon SET ended_at = ? WHERE namespace = ? AND namespace_id = ? AND log_partition = ? AND ended_at < ?;

-- name: remove (command, one or more keys)
DELETE FROM skald_barrier WHERE command = ? AND key IN (?);

-- name: addProbe (a random token, now)
INSERT INTO skald_probe (token, made_at) VALUES (?, ?);

-- name: findProbe (token)
SELECT made_at FROM skald_probe WHERE token = ?;

-- name: removeProbe (token, a day ago)
DELETE FROM skald_probe WHERE token = ? OR made_at < ?;
