-- The tables of anymq-sql, format version 1, for SQLite.

CREATE TABLE IF NOT EXISTS anymq_outbox (
    -- With AUTOINCREMENT no id comes again, so a relay that was frozen cannot delete a newer row.
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    topic         TEXT NOT NULL,
    message       TEXT NOT NULL,
    uuid          TEXT NOT NULL DEFAULT (lower(hex(randomblob(16)))),
    created_at_ms INTEGER NOT NULL DEFAULT (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER))
);

CREATE TABLE IF NOT EXISTS anymq_outbox_parked (
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    outbox_id     INTEGER NOT NULL,
    topic         TEXT NOT NULL,
    message       TEXT NOT NULL,
    uuid          TEXT NOT NULL,
    created_at_ms INTEGER NOT NULL,
    key_hash      INTEGER NOT NULL,
    error         TEXT,
    retry_at_ms   INTEGER NOT NULL,
    UNIQUE (outbox_id, uuid)
);
CREATE INDEX IF NOT EXISTS anymq_outbox_parked_key ON anymq_outbox_parked (key_hash, id);

CREATE TABLE IF NOT EXISTS anymq_outbox_lease (
    id            INTEGER PRIMARY KEY,
    holder        TEXT NOT NULL,
    expires_at_ms INTEGER NOT NULL
);

CREATE TABLE IF NOT EXISTS anymq_dedup (
    topic         TEXT NOT NULL,
    group_name    TEXT NOT NULL,
    message_id    TEXT NOT NULL,
    expires_at_ms INTEGER NOT NULL,
    PRIMARY KEY (topic, group_name, message_id)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS anymq_dedup_expiry ON anymq_dedup (expires_at_ms);

CREATE TABLE IF NOT EXISTS anymq_format (
    id      INTEGER PRIMARY KEY CHECK (id = 1),
    version INTEGER NOT NULL
);
INSERT OR IGNORE INTO anymq_format (id, version) VALUES (1, 1);
