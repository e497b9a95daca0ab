"""Measures the Python package on one backend, and prints rows of a table: `table.py BACKEND`.

RabbitMQ and Kafka get bulk rates beside FastStream's, Pulsar a call beside openJiuwen's, and memory a long run.
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import time
import uuid
from pathlib import Path
from typing import Any

import anymq

HERE = Path(__file__).parent
ROUNDS = 5
URLS = {"pulsar": "pulsar://127.0.0.1:6650", "amqp": "amqp://guest:guest@127.0.0.1:5672/%2f", "kafka": "127.0.0.1:9092"}


def figures(*arguments: str | Path) -> Any:
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=300)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def show(title: str, ours: list[float], theirs: list[float]) -> None:
    """The first round warms the broker up."""

    def cell(values: list[float]) -> str:
        return f"{statistics.median(values[1:]):,.0f} ({min(values[1:]):,.0f} to {max(values[1:]):,.0f})"

    print(f"| {title} | {cell(ours)} | {cell(theirs)} |", flush=True)


def bulk(backend: str, url: str) -> None:
    contenders = ("anymq", "faststream")
    rounds = [[figures(HERE / "bulk.py", name, backend, url) for name in contenders] for _ in range(ROUNDS + 1)]
    for what in ("publish", "consume"):
        show(f"{backend}: {what}, a second", [ours[what] for ours, _ in rounds], [theirs[what] for _, theirs in rounds])


async def call_p50_us(url: str) -> float:
    """As openjiuwen_calls.py does it: one call at a time, with 1 KiB each way."""

    async def echo(request: anymq.Request[Any]) -> Any:
        return request.payload

    async with await anymq.connect(backend="pulsar", overrides=f"backends.pulsar.url = '{url}'") as mq:
        topic, payload, took = f"bench-{uuid.uuid4().hex[:12]}", {"query": "x" * 1024}, []
        await mq.serve(topic, invoke=echo)
        end = time.perf_counter() + 3.3
        while (began := time.perf_counter()) < end:
            assert await mq.invoke(topic, payload) == payload
            took.append(time.perf_counter() - began)
    return statistics.median(took[len(took) // 11 :]) * 1e6


def calls(url: str) -> None:
    ours, theirs = [], []
    for _ in range(ROUNDS + 1):
        ours.append(asyncio.run(call_p50_us(url)))
        topic = f"bench-{uuid.uuid4().hex[:12]}"
        run = figures(HERE.parent / "openjiuwen_calls.py", url, topic, f"{topic}-replies", "3", "1024", "1")
        theirs.append(run["call_p50_us"])
    show("pulsar: µs for a call, p50", ours, theirs)


async def memory() -> None:
    async def handle(delivery: anymq.Delivery[Any]) -> None:
        assert delivery.payload["text"]

    async with await anymq.connect(backend="memory") as mq:
        subscription = await mq.subscribe("orders", "billing", handle, concurrency=16)
        for sent in range(100, 1_000_001, 100):
            await asyncio.gather(*(mq.publish("orders", {"text": "x" * 1024}) for _ in range(100)))
            if sent in (100_000, 1_000_000):
                while subscription.stats().succeeded < sent:
                    await asyncio.sleep(0.01)
                resident_kib = int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0])
                print(f"| memory: MiB after {sent:,} messages | {resident_kib / 1024:.0f} | |", flush=True)


def main(backend: str) -> None:
    if backend == "memory":
        return asyncio.run(memory())
    if backend not in URLS:
        sys.exit(f"no peer runs on {backend}; name memory, {', '.join(URLS)}")
    url = os.environ.get(f"ANYMQ_TEST_{backend.upper()}_URL") or URLS[backend]
    return calls(url) if backend == "pulsar" else bulk(backend, url)


if __name__ == "__main__":
    main(*sys.argv[1:])
