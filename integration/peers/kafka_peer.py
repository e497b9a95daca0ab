"""Kafka's own client, as the other side in tests.

Usage: kafka_peer.py BOOTSTRAP COMMAND ARGUMENTS, where ARGUMENTS is a JSON object. The result is printed as JSON.
Bytes are written as text with one character for each byte (Latin-1).
"""

import contextlib
import json
import socket
import struct
import sys
import time
from collections.abc import Callable
from typing import Any

from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    ResourcePatternType,
    ResourceType,
)

TIMEOUT = 60
Json = dict[str, Any]


def to_bytes(text: str | None) -> bytes | None:
    return None if text is None else text.encode("latin-1")


def to_text(data: bytes | str | None) -> str | None:
    return data.decode("latin-1") if isinstance(data, bytes) else data


def create(client: Json, topic: str, partitions: int, settings: Json | None = None) -> None:
    admin = AdminClient(client)
    admin.create_topics([NewTopic(topic, partitions, config=settings or {})])[topic].result(TIMEOUT)
    while not admin.list_topics(topic, TIMEOUT).topics[topic].partitions:
        time.sleep(0.02)


def make_again(client: Json, topic: str, values: list[str]) -> None:
    """Deletes a topic, creates it with one partition, and writes these values, as quickly as the broker lets it."""
    admin = AdminClient(client)
    admin.delete_topics([topic])[topic].result(TIMEOUT)
    # A reader may be quicker to create it.
    with contextlib.suppress(KafkaException):
        create(client, topic, 1)
    produce(client, topic, [{"records": [{"value": value} for value in values]}])


def grow(client: Json, topic: str, partitions: int) -> None:
    admin = AdminClient(client)
    admin.create_partitions([NewPartitions(topic, partitions)])[topic].result(TIMEOUT)
    while len(admin.list_topics(topic, TIMEOUT).topics[topic].partitions) < partitions:
        time.sleep(0.02)


def configure(client: Json, topic: str, settings: dict[str, str]) -> None:
    admin = AdminClient(client)
    changes = [ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET) for key, value in settings.items()]
    (change,) = admin.incremental_alter_configs([ConfigResource("topic", topic, incremental_configs=changes)]).values()
    change.result(TIMEOUT)


def trim(client: Json, topic: str, before: int) -> None:
    """Deletes the first records of partition 0, as retention does."""
    admin = AdminClient(client)
    (deletion,) = admin.delete_records([TopicPartition(topic, 0, before)]).values()
    deletion.result(TIMEOUT)


def grant(client: Json, login: Json, rights: list[list[str]]) -> None:
    """Each right has a user, a kind of resource, a name or a prefix with `*`, and operations."""
    bindings = [
        AclBinding(
            ResourceType[kind.upper()],
            name.removesuffix("*"),
            ResourcePatternType.PREFIXED if name.endswith("*") else ResourcePatternType.LITERAL,
            f"User:{user}",
            "*",
            AclOperation[operation.upper()],
            AclPermissionType.ALLOW,
        )
        for user, kind, name, operations in rights
        for operation in operations.split()
    ]
    admin = AdminClient({**client, **login})
    for creation in admin.create_acls(bindings).values():
        creation.result(TIMEOUT)


def describe(client: Json, topic: str) -> Json | None:
    """The partitions and retention of a topic, if it exists."""
    admin = AdminClient(client)
    partitions = len(admin.list_topics(topic, TIMEOUT).topics[topic].partitions)
    if not partitions:
        return None
    (settings,) = admin.describe_configs([ConfigResource("topic", topic)]).values()
    return {"partitions": partitions, "retention_ms": int(settings.result(TIMEOUT)["retention.ms"].value)}


def groups(client: Json, containing: str) -> list[str]:
    listing = AdminClient(client).list_consumer_groups().result(TIMEOUT)
    return sorted(group.group_id for group in listing.valid if containing in group.group_id)


def members(client: Json, group: str) -> list[str]:
    """The instance ids of a group's members."""
    admin = AdminClient(client)
    description = admin.describe_consumer_groups([group])[group].result(TIMEOUT)
    return [member.group_instance_id for member in description.members]


def usurp(client: Json, topic: str, group: str, instance: str) -> None:
    """Takes a member's place and goes silent. A member with an instance id does not leave when it closes."""
    options = {"group.id": group, "group.instance.id": instance, "enable.auto.commit": False}
    consumer = Consumer({**client, **options, "session.timeout.ms": 300_000})
    consumer.subscribe([topic])
    while not consumer.assignment():
        consumer.poll(0.05)
    consumer.close()


def stay(client: Json, topic: str, group: str) -> None:
    """Joins a group by the consumer protocol of Kafka 4, prints a line, and stays until its input closes."""
    consumer = Consumer({**client, "group.id": group, "group.protocol": "consumer", "enable.auto.commit": False})
    consumer.subscribe([topic])
    while not consumer.assignment():
        consumer.poll(0.05)
    print("joined")
    sys.stdin.read()


def begin(client: Json, topic: str) -> None:
    """Writes a record in a transaction, prints a line, and keeps that open until its input closes."""
    producer = Producer({**client, "transactional.id": topic})
    producer.init_transactions(TIMEOUT)
    producer.begin_transaction()
    producer.produce(topic, b"undecided")
    producer.flush(TIMEOUT)
    print("begun")
    sys.stdin.read()


def commit(client: Json, topic: str, group: str, offset: int) -> None:
    consumer = Consumer({**client, "group.id": group, "enable.auto.commit": False})
    consumer.commit(offsets=[TopicPartition(topic, 0, offset)], asynchronous=False)
    consumer.close()


def expire(client: Json, group: str) -> None:
    """Drops a group's offsets, as the broker does after a week without members."""
    admin = AdminClient(client)
    admin.delete_consumer_groups([group])[group].result(TIMEOUT)


def commits(client: Json, group: str) -> list[int]:
    admin = AdminClient(client)
    answer = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])[group].result(TIMEOUT)
    return [entry.offset for entry in sorted(answer.topic_partitions, key=lambda entry: entry.partition)]


def produce(client: Json, topic: str, batches: list[Json]) -> None:
    """Each batch has `records`, and may have client `options` and a `transaction` to "commit" or "abort".

    A record's `value` is written `repeat` times over.
    """

    def confirm(error: Any, _: Any) -> None:
        if error:
            raise KafkaException(error)

    for batch in batches:
        ending = batch.get("transaction")
        options = {"linger.ms": 50, **batch.get("options", {}), **({"transactional.id": topic} if ending else {})}
        producer = Producer({**client, **options})
        producer.list_topics(topic, TIMEOUT)
        if ending:
            producer.init_transactions(TIMEOUT)
            producer.begin_transaction()
        for record in batch["records"]:
            value = to_bytes(record.get("value"))
            producer.produce(
                topic,
                value and value * record.get("repeat", 1),
                to_bytes(record.get("key")),
                headers=[(name, to_bytes(value)) for name, value in record.get("headers", [])],
                timestamp=record.get("timestamp", 0),
                on_delivery=confirm,
            )
        if producer.flush(TIMEOUT):
            raise TimeoutError("the broker did not confirm every record")
        if ending:
            (producer.commit_transaction if ending == "commit" else producer.abort_transaction)(TIMEOUT)


def consume(client: Json, topic: str, count: int, group: str | None = None) -> list[Json]:
    """Reads from the start. With a group it reads as a member, and commits what it read."""
    options = {"group.id": group or "peer", "auto.offset.reset": "earliest", "enable.auto.commit": False}
    consumer = Consumer({**client, **options, "fetch.wait.max.ms": 50})
    if group:
        consumer.subscribe([topic])
    else:
        partitions = consumer.list_topics(topic, TIMEOUT).topics[topic].partitions
        consumer.assign([TopicPartition(topic, partition, 0) for partition in partitions])
    records = consumer.consume(count, TIMEOUT)
    if group:
        consumer.commit(asynchronous=False)
    consumer.close()
    return [
        {
            "partition": record.partition(),
            "key": to_text(record.key()),
            "value": to_text(record.value()),
            "timestamp": record.timestamp()[1],
            "headers": {name: to_text(value) for name, value in dict(record.headers() or []).items()},
            "own_headers": [[name, to_text(value)] for name, value in record.headers() or [] if "anymq-" not in name],
        }
        for record in records
    ]


def crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    return crc ^ 0xFFFFFFFF


def produce_raw(client: Json, topic: str, header_name: str, value: str) -> None:
    """Sends one small record to partition 0 by hand, since no client writes a header name that is not UTF-8."""

    def sized(data: bytes) -> bytes:
        return bytes([len(data) * 2]) + data  # A zigzag varint, for lengths below 64.

    header = sized(header_name.encode("latin-1")) + sized(b"v")
    record = sized(b"\0\0\0\x01" + sized(value.encode("latin-1")) + b"\x02" + header)
    now = int(time.time() * 1000)
    checked = struct.pack(">hiqqqhii", 0, 0, now, now, -1, -1, -1, 1) + record
    batch = struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, crc32c(checked)) + checked
    name = struct.pack(">h", len(topic)) + topic.encode()
    request = struct.pack(">hhih", 0, 3, 1, -1) + struct.pack(">hhii", -1, -1, TIMEOUT * 1000, 1) + name
    request += struct.pack(">iii", 1, 0, len(batch)) + batch
    host, port = client["bootstrap.servers"].rsplit(":", 1)
    with socket.create_connection((host, int(port)), TIMEOUT) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        (error,) = struct.unpack(">h", connection.makefile("rb").read(22 + len(name))[-2:])
    if error:
        raise RuntimeError(f"the broker answered with error {error}")


def main() -> None:
    bootstrap, command, arguments = sys.argv[1:]
    commands: list[Callable[..., Any]] = [create, describe, groups, members, usurp, expire, commits]
    commands += [grant, make_again, grow, configure, trim, stay, begin, commit, produce, consume, produce_raw]
    client = {"bootstrap.servers": bootstrap, "allow.auto.create.topics": False, "log_level": 3}
    run = {function.__name__: function for function in commands}[command]
    print(json.dumps(run(client, **json.loads(arguments))))


if __name__ == "__main__":
    main()
