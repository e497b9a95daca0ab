-- The tables of anymq-sql, format version 1, for MySQL 8.0.13 or MariaDB 10.6, or later.

CREATE TABLE IF NOT EXISTS anymq_outbox (
    id            BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    topic         TEXT NOT NULL,
    -- Not JSON, which would change the bytes of a payload.
    message       LONGTEXT NOT NULL,
    uuid          VARCHAR(36) NOT NULL DEFAULT (UUID()),
    created_at_ms BIGINT NOT NULL DEFAULT (TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', UTC_TIMESTAMP(3)) DIV 1000)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin;

CREATE TABLE IF NOT EXISTS anymq_outbox_parked (
    id            BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    outbox_id     BIGINT NOT NULL,
    topic         TEXT NOT NULL,
    message       LONGTEXT NOT NULL,
    uuid          VARCHAR(36) NOT NULL,
    created_at_ms BIGINT NOT NULL,
    key_hash      BIGINT NOT NULL,
    error         TEXT,
    retry_at_ms   BIGINT NOT NULL,
    UNIQUE (outbox_id, uuid),
    INDEX anymq_outbox_parked_key (key_hash, id)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin;

CREATE TABLE IF NOT EXISTS anymq_outbox_lease (
    id            INTEGER PRIMARY KEY,
    holder        TEXT NOT NULL,
    expires_at_ms BIGINT NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin;

-- Binary, since a collation would take ids for the same that differ in case or in trailing spaces.
CREATE TABLE IF NOT EXISTS anymq_dedup (
    topic         VARBINARY(255) NOT NULL,
    group_name    VARBINARY(255) NOT NULL,
    message_id    VARBINARY(255) NOT NULL,
    expires_at_ms BIGINT NOT NULL,
    PRIMARY KEY (topic, group_name, message_id),
    INDEX anymq_dedup_expiry (expires_at_ms)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS anymq_format (
    id      INTEGER PRIMARY KEY CHECK (id = 1),
    version INTEGER NOT NULL
) ENGINE = InnoDB;
INSERT IGNORE INTO anymq_format (id, version) VALUES (1, 1);
