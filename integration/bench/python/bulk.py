"""One run of one contender, which prints its rates as JSON: `bulk.py anymq|faststream amqp|kafka URL`.

It publishes 1 KiB messages with three headers, 256 at a time, and then consumes them. Each is persistent and confirmed,
and is acked only after its handler. Both handle one message at a time on Kafka. On RabbitMQ FastStream runs all that it
has prefetched at once, and anymq gets a concurrency of 256.
"""

import asyncio
import json
import os
import sys
import time
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

import anymq

BODY = b"x" * 1024
HEADERS = {"tenant": "acme", "origin": "checkout-eu", "trace": "4bf92f3577b34da6"}
IN_FLIGHT = 256
SECONDS = 3

Publish = Callable[[], Awaitable[object]]
Consume = Callable[[Callable[[], None]], Awaitable[object]]


async def with_anymq(mq: anymq.Mq, topic: str) -> tuple[Publish, Consume]:
    async def consume(count: Callable[[], None]) -> object:
        async def handle(delivery: anymq.Delivery[Any]) -> None:
            assert delivery.message.body == BODY
            count()

        return await mq.subscribe(topic, "default", handle, concurrency=IN_FLIGHT if mq.backend == "amqp" else 1)

    return lambda: mq.publish(topic, anymq.Message(BODY, headers=HEADERS)), consume


async def with_faststream(backend: str, url: str, topic: str) -> tuple[Publish, Consume]:
    from faststream import AckPolicy
    from faststream.kafka import KafkaBroker
    from faststream.rabbit import Channel, RabbitBroker, RabbitQueue

    policy = AckPolicy.NACK_ON_ERROR
    if backend == "kafka":
        broker = KafkaBroker(url, acks="all", enable_idempotence=True, logger=None)
        subscriber = broker.subscriber(topic, group_id=f"{topic}-peer", auto_offset_reset="earliest", ack_policy=policy)
        destination, options = topic, {}
    else:
        broker = RabbitBroker(url, logger=None, default_channel=Channel(prefetch_count=IN_FLIGHT))
        queue = RabbitQueue(f"{topic}-peer", durable=True, arguments={"x-expires": 60_000})
        subscriber = broker.subscriber(queue, ack_policy=policy)
        destination, options = queue.name, {"persist": True}
    await broker.connect()
    if backend == "amqp":
        await broker.declare_queue(queue)

    async def consume(count: Callable[[], None]) -> object:
        async def handle(body: bytes) -> None:
            assert body == BODY
            count()

        subscriber(handle)
        return await broker.start()

    return lambda: broker.publish(BODY, destination, headers=HEADERS, **options), consume


async def publish_for(publish: Publish, seconds: float) -> int:
    end = time.perf_counter() + seconds

    async def one_after_another() -> int:
        sent = 0
        while time.perf_counter() < end:
            await publish()
            sent += 1
        return sent

    return sum(await asyncio.gather(*(one_after_another() for _ in range(IN_FLIGHT))))


async def consume_rate(consume: Consume, backlog: int) -> float:
    """From the hundredth message on, until the backlog or the time is used up."""
    times: list[float] = []
    done = asyncio.Event()

    def count() -> None:
        times.append(time.perf_counter())
        if len(times) == backlog or (len(times) > 100 and times[-1] - times[99] >= SECONDS):
            done.set()

    await consume(count)
    await done.wait()
    return (len(times) - 100) / (times[-1] - times[99])


async def main(contender: str, backend: str, url: str) -> None:
    topic = f"bench-{uuid.uuid4().hex[:12]}"
    mq = await anymq.connect(backend=backend, overrides=f"backends.{backend}.url = '{url}'")
    # So both have the same partitions on Kafka.
    await mq.declare(topic, "default")
    publish, consume = await (with_anymq(mq, topic) if contender == "anymq" else with_faststream(backend, url, topic))
    backlog = await publish_for(publish, SECONDS / 6)
    began = time.perf_counter()
    sent = await publish_for(publish, SECONDS)
    publish_rate = sent / (time.perf_counter() - began)
    print(json.dumps({"publish": publish_rate, "consume": await consume_rate(consume, backlog + sent)}), flush=True)
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
