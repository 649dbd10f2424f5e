CREATE TABLE skald_format (name TEXT PRIMARY KEY, version INTEGER NOT NULL);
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
CREATE INDEX skald_barrier_ended ON skald_barrier (command, namespace, ended_at, key);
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
INSERT INTO skald_format VALUES ('barrier', 3);
INSERT INTO skald_barrier (command, key, namespace, saga, saga_id, step, state, input, reply, started_at, namespace_id, log_partition, log_epoch, log_seq)
VALUES ('shop.hold', 'done', 'skald', 'order', 'done', 'hold', 'done', '{"n":2}', '{"outcome":"done","output":{"held":2}}', 1800000000000, 'first', 0, 5, 31);
INSERT INTO skald_horizon VALUES ('skald', 'first', 1, 4, 20, 1790000000000);
INSERT INTO skald_barrier (command, key, namespace, saga, saga_id, step, state, input, reply, started_at, ended_at)
VALUES ('shop.hold', 'no-input', 'skald', 'order', 'no-input', 'hold', 'done', '', '{"outcome":"done","output":{"held":3}}', 1800000000000, 0),
  ('shop.hold', 'undone', 'skald', 'order', 'undone', 'hold', 'undone', '', NULL, 1800000000000, 0),
  ('shop.hold', 'emptied', 'skald', 'order', 'emptied', 'hold', 'done', '', NULL, 1800000000000, 1800000600000);
