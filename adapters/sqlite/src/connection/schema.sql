-- Schema version 1. Times are in milliseconds since 1970.

CREATE TABLE topics (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    is_inbox INTEGER NOT NULL
) STRICT;

-- AUTOINCREMENT, here and for messages, keeps a late ack from hitting a new row that has an old id.
CREATE TABLE groups (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    topic_id INTEGER NOT NULL,
    name TEXT, -- NULL for a broadcast subscriber
    is_ordered INTEGER NOT NULL,
    UNIQUE (topic_id, name)
) STRICT;

CREATE TABLE members (
    id INTEGER PRIMARY KEY, -- random, and above 0
    group_id INTEGER NOT NULL,
    connection_id INTEGER NOT NULL, -- random, and the same for all members of one connection
    is_browsing INTEGER NOT NULL,
    seen_at INTEGER NOT NULL
) STRICT;

-- A message stays for as long as `history` or `deliveries` names it.
CREATE TABLE messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    headers TEXT NOT NULL,
    payload BLOB
) STRICT;

-- What was published to users' topics within the retention, for a replay.
CREATE TABLE history (
    message_id INTEGER PRIMARY KEY,
    topic_id INTEGER NOT NULL,
    stored_at INTEGER NOT NULL,
    due_at INTEGER NOT NULL,
    priority INTEGER NOT NULL,
    slot INTEGER -- NULL without a key
) STRICT;

-- One row for each group that has not acked a message.
CREATE TABLE deliveries (
    message_id INTEGER NOT NULL,
    group_id INTEGER NOT NULL,
    member_id INTEGER NOT NULL, -- who holds it, or 0
    due_at INTEGER NOT NULL, -- 0 once it is due
    lane INTEGER NOT NULL, -- the slot in an ordered group, 9 less the priority in another, and 0 for a broadcast
    PRIMARY KEY (message_id, group_id)
) STRICT, WITHOUT ROWID;

CREATE INDEX queues ON deliveries (group_id, member_id, due_at, lane, message_id);

CREATE TRIGGER topic_removed AFTER DELETE ON topics BEGIN
    DELETE FROM groups WHERE topic_id = old.id;
    DELETE FROM history WHERE NOT old.is_inbox AND topic_id = old.id;
END;

CREATE TRIGGER group_removed AFTER DELETE ON groups BEGIN
    DELETE FROM deliveries WHERE group_id = old.id;
    DELETE FROM members WHERE group_id = old.id;
    DELETE FROM topics WHERE id = old.topic_id AND is_inbox;
END;

CREATE TRIGGER member_left AFTER DELETE ON members BEGIN
    DELETE FROM groups WHERE id = old.group_id AND name IS NULL;
    UPDATE deliveries SET member_id = 0 WHERE group_id = old.group_id AND member_id = old.id;
END;

CREATE TRIGGER delivery_finished AFTER DELETE ON deliveries
WHEN NOT EXISTS (SELECT 1 FROM history WHERE message_id = old.message_id)
    AND NOT EXISTS (SELECT 1 FROM deliveries WHERE message_id = old.message_id)
BEGIN
    DELETE FROM messages WHERE id = old.message_id;
END;

CREATE TRIGGER history_dropped AFTER DELETE ON history
WHEN NOT EXISTS (SELECT 1 FROM deliveries WHERE message_id = old.message_id)
BEGIN
    DELETE FROM messages WHERE id = old.message_id;
END;
