-- The tables of anymq-sql, format version 1, for PostgreSQL 13 or later.

CREATE TABLE IF NOT EXISTS anymq_outbox (
    -- Order per key needs ids that rise with time, so the sequence must keep a cache of 1.
    id            BIGINT GENERATED ALWAYS AS IDENTITY (CACHE 1) PRIMARY KEY,
    topic         TEXT NOT NULL,
    -- Not jsonb, which would change the bytes of a payload.
    message       TEXT NOT NULL,
    uuid          TEXT NOT NULL DEFAULT gen_random_uuid(),
    created_at_ms BIGINT NOT NULL DEFAULT floor(extract(epoch FROM statement_timestamp()) * 1000)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);

CREATE TABLE IF NOT EXISTS anymq_outbox_parked (
    id            BIGINT GENERATED ALWAYS AS IDENTITY (CACHE 1) PRIMARY KEY,
    outbox_id     BIGINT NOT NULL,
    topic         TEXT NOT NULL,
    message       TEXT NOT NULL,
    uuid          TEXT NOT NULL,
    created_at_ms BIGINT NOT NULL,
    key_hash      BIGINT NOT NULL,
    error         TEXT,
    retry_at_ms   BIGINT NOT NULL,
    UNIQUE (outbox_id, uuid)
);
CREATE INDEX IF NOT EXISTS anymq_outbox_parked_key ON anymq_outbox_parked (key_hash, id);

CREATE TABLE IF NOT EXISTS anymq_outbox_lease (
    id            INTEGER PRIMARY KEY,
    holder        TEXT NOT NULL,
    expires_at_ms BIGINT NOT NULL
);

CREATE TABLE IF NOT EXISTS anymq_dedup (
    topic         TEXT COLLATE "C" NOT NULL,
    group_name    TEXT COLLATE "C" NOT NULL,
    message_id    TEXT COLLATE "C" NOT NULL,
    expires_at_ms BIGINT NOT NULL,
    PRIMARY KEY (topic, group_name, message_id)
);
CREATE INDEX IF NOT EXISTS anymq_dedup_expiry ON anymq_dedup (expires_at_ms);

CREATE TABLE IF NOT EXISTS anymq_format (
    id      INTEGER PRIMARY KEY CHECK (id = 1),
    version INTEGER NOT NULL
);
INSERT INTO anymq_format (id, version) VALUES (1, 1) ON CONFLICT DO NOTHING;
