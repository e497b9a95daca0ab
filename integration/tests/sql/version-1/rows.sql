INSERT INTO anymq_outbox (topic, message, uuid, created_at_ms) VALUES
    ('t', '{"key":"b","payload":1}', 'uuid-1', 1798000000000),
    ('t', '{"message_id":"m3","key":"a","payload":3}', 'uuid-3', 1798000000000);
INSERT INTO anymq_outbox_parked (outbox_id, topic, message, uuid, created_at_ms, key_hash, error, retry_at_ms) VALUES
    (-2, 't', '{"key":"a","paylod":0}', 'uuid-0', 1798000000000, 53039986339886337, 'unknown field', 9223372036854775807),
    (-1, 't', '{"key":"a","payload":2}', 'uuid-2', 1798000000000, 53039986339886337, NULL, 0);
INSERT INTO anymq_outbox_lease VALUES (1, 'host-1-000000/00000000', 1);
INSERT INTO anymq_dedup VALUES ('t', 'once', 'uuid-1', 253402300799999);
