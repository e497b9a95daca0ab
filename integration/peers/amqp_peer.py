"""A RabbitMQ client that knows nothing of anymq, built on pika.

Usage: amqp_peer.py URL STEPS

STEPS is a JSON list of `[method, arguments]`. A method is `publish`, `get`, `call`, or one of pika's channel methods.
The results are printed as a JSON list. Values that JSON lacks are written `{"$hex": "ff"}`, `{"$decimal": "1.5"}`,
`{"$seconds": 0}`, both ways.
"""

import json
import sys
import time
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import pika

PATIENCE_SECONDS = 30
DIRECT_REPLY = "amq.rabbitmq.reply-to"


def from_json(value: dict[str, Any]) -> Any:
    if "$hex" in value:
        return bytes.fromhex(value["$hex"])
    if "$decimal" in value:
        return Decimal(value["$decimal"])
    if "$seconds" in value:
        return datetime.fromtimestamp(value["$seconds"], UTC)
    return value


def to_json(value: bytes | Decimal | datetime) -> dict[str, Any]:
    if isinstance(value, Decimal):
        return {"$decimal": str(value)}
    if isinstance(value, datetime):
        return {"$seconds": int(value.replace(tzinfo=UTC).timestamp())}
    return {"$hex": value.hex()}


def publish(channel: Any, exchange: str, routing_key: str | bytes, body: str, **properties: Any) -> None:
    channel.basic_publish(exchange, routing_key, body.encode(), pika.BasicProperties(**properties), mandatory=True)


def get(channel: Any, queue: str) -> dict[str, Any]:
    """Waits for the next message of a queue, and takes it."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        method, properties, body = channel.basic_get(queue, auto_ack=True)
        if method:
            present = {name: value for name, value in vars(properties).items() if value is not None}
            return {"routing_key": method.routing_key, "body": body.decode(), **present}
        time.sleep(0.02)
    raise TimeoutError(f"nothing came to {queue}")


def call(channel: Any, queue: str, reply_to: str, body: str) -> dict[str, Any]:
    """Sends a request to a queue and waits for the answer. An empty `reply_to` lets the broker name the reply queue."""
    if reply_to != DIRECT_REPLY:
        reply_to = channel.queue_declare(reply_to, exclusive=True).method.queue
    answers = []

    def note(_channel: Any, _method: Any, properties: Any, answer: bytes) -> None:
        answers.append({"body": answer.decode(), "correlation_id": properties.correlation_id})

    channel.basic_consume(reply_to, note, auto_ack=True)
    publish(channel, "", queue, body, reply_to=reply_to, correlation_id="c-1")
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not answers and time.monotonic() < deadline:
        channel.connection.process_data_events(0.1)
    return answers[0]


def run(channel: Any, method: str, arguments: dict[str, Any]) -> Any:
    if method == "get":
        return get(channel, **arguments)
    if method == "call":
        return call(channel, **arguments)
    if method == "publish":
        publish(channel, **arguments)
    else:
        getattr(channel, method)(**arguments)
    return None


def main() -> None:
    url, steps = sys.argv[1:]
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        results = [run(channel, *step) for step in json.loads(steps, object_hook=from_json)]
    print(json.dumps(results, default=to_json))


if __name__ == "__main__":
    main()
