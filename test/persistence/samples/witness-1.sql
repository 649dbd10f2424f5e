CREATE TABLE skald_format (name TEXT PRIMARY KEY, version INTEGER NOT NULL);
INSERT INTO skald_format VALUES ('witness', 1);
CREATE TABLE skald_notes (
    source TEXT NOT NULL,
    namespace TEXT NOT NULL,
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    revision BIGINT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (source, namespace, kind, id)
  );
CREATE TABLE skald_sent (
    id TEXT PRIMARY KEY,
    source TEXT NOT NULL,
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    seq BIGINT NOT NULL,
    sent_at BIGINT NOT NULL
  );
CREATE INDEX skald_sent_seq ON skald_sent (source, namespace, seq);
INSERT INTO skald_notes VALUES ('ear', 'skald', 'database', 'id', 1, '"5b1c0a52-6c3e-4f0b-9a57-0d2f6f1c7e11"');
INSERT INTO skald_notes VALUES ('ear', 'skald', 'position', 'Rang', 4, '{"streamId":"0e9d5a0c-3b1f-4d7a-8f55-6a1e2c9b4d30","seq":2,"seen":{"seq":2,"at":1798752363900}}');
INSERT INTO skald_notes VALUES ('ear', 'skald', 'failure', '37114bf42adaed6c', 1, '{"state":"open","letter":{"letterId":"37114bf42adaed6c","topic":"Rang","cause":"invalid","message":"the message is not valid UTF-8 JSON","attempts":1,"participant":"ear","at":1798752363950},"body":"e29vcHM="}');
INSERT INTO skald_notes VALUES ('ear', 'skald', 'failure', '2a8ddbe8ee403b50', 2, '{"state":"retrying","retry":{"topic":"Rang","participant":"ear","attempts":1},"body":"eyJmb3JtYXQiOjEsImV2ZW50SWQiOiJlMiIsInR5cGUiOiJSYW5nIiwic291cmNlIjoiZWFyIiwiY29ycmVsYXRpb25JZCI6ImMiLCJob3BzIjowLCJhdCI6MTc5ODc1MjM2MzgzMiwiZGF0YSI6eyJuIjoyfX0=","seq":1,"at":1798752363960}');
INSERT INTO skald_sent VALUES ('e1', 'ear', 'skald', 'Rang', '{"format":1,"eventId":"e1","type":"Rang","source":"ear","correlationId":"c","hops":0,"at":1798752363832,"data":{"n":1}}', 3, 1798752363970);
