"""Sends and receives with Pulsar's own Python client.

    pulsar_peer.py URL TOPIC send '{"messages": [...], "batch": true, "compression": "LZ4"}'
    pulsar_peer.py URL TOPIC receive '{"subscription": "name", "count": 2}'
    pulsar_peer.py URL TOPIC hold '{"subscription": "name", "kind": "Shared"}'

A message is an object with `body` (null for none) and any arguments of `Producer.send`; `latin1_properties` are
pairs whose values are sent in that encoding, and the body is written `repeat` times over. `receive` joins as a
Key_Shared consumer, acks, and prints the messages as one JSON list. `hold` joins as a consumer of that kind, prints a
line, and stays until its input closes.

`send` and `receive` also take `keys`, the files of a public and a private key to encrypt with, and `schema`, with which
a body is the field `text` of a record under a JSON schema. With `chunks`, `send` splits what is too large.
"""

import json
import sys
from typing import Any

import pulsar
from pulsar.schema import BytesSchema, JsonSchema, Record, String


class Note(Record):
    text = String()


def format_options(keys: list[str] | None = None, schema: bool = False) -> dict[str, Any]:
    return {
        "crypto_key_reader": pulsar.CryptoKeyReader(*keys) if keys else None,
        "schema": JsonSchema(Note) if schema else BytesSchema(),
    }


def send(
    client: pulsar.Client,
    topic: str,
    messages: list[dict[str, Any]],
    batch: bool = False,
    compression: str = "NONE",
    chunks: bool = False,
    **form: Any,
) -> None:
    producer = client.create_producer(
        topic,
        compression_type=getattr(pulsar.CompressionType, compression),
        batching_enabled=batch,
        batching_max_publish_delay_ms=60_000,
        chunking_enabled=chunks,
        encryption_key="key" if "keys" in form else None,
        **format_options(**form),
    )
    results = []
    for message in messages:
        body = message.pop("body")
        body = body and body * message.pop("repeat", 1)
        if "latin1_properties" in message:
            message["properties"] = {name: text.encode("latin1") for name, text in message.pop("latin1_properties")}
        if body is not None:
            body = Note(text=body) if "schema" in form else body.encode()
        producer.send_async(body, lambda ok, _: results.append(ok), **message)
    producer.flush()
    producer.close()
    if any(result != pulsar.Result.Ok for result in results):
        sys.exit(f"a send failed: {results}")


def receive(client: pulsar.Client, topic: str, subscription: str, count: int, **form: Any) -> list[dict[str, Any]]:
    consumer = client.subscribe(
        topic, subscription, consumer_type=pulsar.ConsumerType.KeyShared, **format_options(**form)
    )
    seen = []
    for _ in range(count):
        message = consumer.receive(timeout_millis=30_000)
        consumer.acknowledge(message)
        body = message.value().text if "schema" in form else message.data().decode()
        seen.append(
            {
                "body": None if message.has_null_value() else body,
                "properties": message.properties(),
                "partition_key": message.partition_key(),
                "ordering_key": message.ordering_key(),
                "event_timestamp": message.event_timestamp(),
            }
        )
    consumer.close()
    return seen


def hold(client: pulsar.Client, topic: str, subscription: str, kind: str, out_of_order: bool = False) -> None:
    policy = pulsar.ConsumerKeySharedPolicy(allow_out_of_order_delivery=True) if out_of_order else None
    consumer = client.subscribe(
        topic, subscription, consumer_type=getattr(pulsar.ConsumerType, kind), key_shared_policy=policy
    )
    print("joined")
    sys.stdin.read()
    consumer.close()


def main() -> None:
    url, topic, action, arguments = sys.argv[1:]
    client = pulsar.Client(url, logger=pulsar.FileLogger(pulsar.LoggerLevel.Error, "/dev/stderr"))
    try:
        if action == "send":
            send(client, topic, **json.loads(arguments))
            print("null")
        elif action == "hold":
            hold(client, topic, **json.loads(arguments))
        else:
            print(json.dumps(receive(client, topic, **json.loads(arguments))))
    finally:
        client.close()


if __name__ == "__main__":
    main()
