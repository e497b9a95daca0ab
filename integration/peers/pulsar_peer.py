"""Sends and receives with Pulsar's own Python client.

    pulsar_peer.py URL TOPIC send '{"messages": [...], "batch": true, "compression": "LZ4"}'
    pulsar_peer.py URL TOPIC receive '{"subscription": "name", "count": 2}'
    pulsar_peer.py URL TOPIC hold '{"subscription": "name", "kind": "Shared"}'

A message is an object with `body` (null for none) and any arguments of `Producer.send`; `latin1_properties` are
pairs whose values are sent in that encoding, and the body is written `repeat` times over. `receive` joins as a
Key_Shared consumer, acks, and prints the messages as one JSON list. `hold` joins as a consumer of that kind, prints a
line, and stays until its input closes.
"""

import json
import sys
from typing import Any

import pulsar


def send(
    client: pulsar.Client, topic: str, messages: list[dict[str, Any]], batch: bool = False, compression: str = "NONE"
) -> None:
    producer = client.create_producer(
        topic,
        compression_type=getattr(pulsar.CompressionType, compression),
        batching_enabled=batch,
        batching_max_publish_delay_ms=60_000,
    )
    results = []
    for message in messages:
        body = message.pop("body")
        body = body and body * message.pop("repeat", 1)
        if "latin1_properties" in message:
            message["properties"] = {name: text.encode("latin1") for name, text in message.pop("latin1_properties")}
        producer.send_async(None if body is None else body.encode(), lambda ok, _: results.append(ok), **message)
    producer.flush()
    producer.close()
    if any(result != pulsar.Result.Ok for result in results):
        sys.exit(f"a send failed: {results}")


def receive(client: pulsar.Client, topic: str, subscription: str, count: int) -> list[dict[str, Any]]:
    consumer = client.subscribe(topic, subscription, consumer_type=pulsar.ConsumerType.KeyShared)
    seen = []
    for _ in range(count):
        message = consumer.receive(timeout_millis=30_000)
        consumer.acknowledge(message)
        seen.append(
            {
                "body": None if message.has_null_value() else message.data().decode(),
                "properties": message.properties(),
                "partition_key": message.partition_key(),
                "ordering_key": message.ordering_key(),
                "event_timestamp": message.event_timestamp(),
            }
        )
    consumer.close()
    return seen


def hold(client: pulsar.Client, topic: str, subscription: str, kind: str) -> None:
    consumer = client.subscribe(topic, subscription, consumer_type=getattr(pulsar.ConsumerType, kind))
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
