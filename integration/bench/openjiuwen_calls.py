"""Times openJiuwen's calls with an async handler, and prints the figures as the Rust contenders do.

    openjiuwen_calls.py URL TOPIC INBOX SECONDS BYTES IN_FLIGHT

URL is pulsar://host:port for its remote client and server, or "memory" for its in-memory queue.
It needs integration/peers in PYTHONPATH.
"""

import asyncio
import itertools
import logging
import os
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import ojw_peer as peer  # first, as it turns the package's logging down
from openjiuwen.core.runner.message_queue_base import InvokeQueueMessage
from openjiuwen.core.runner.message_queue_inmemory import MessageQueueInMemory
from openjiuwen.core.runner.runner_config import DistributedConfig

Payload = dict[str, str]
Invoke = Callable[[Payload], Awaitable[object]]


async def echo(payload: Payload) -> Payload:
    return payload


def in_memory(topic: str) -> Invoke:
    queue = MessageQueueInMemory()
    queue.start()
    subscription = queue.subscribe(topic)
    subscription.set_message_handler(echo)
    subscription.activate()

    async def invoke(payload: Payload) -> object:
        message = InvokeQueueMessage(payload=payload)
        await queue.produce_message(topic, message)
        return await message.response

    return invoke


async def on_pulsar(url: str, topic: str, inbox: str) -> Invoke:
    # Under this name the driver can remove the reply topic.
    DistributedConfig.get_reply_topic_template = lambda *_, **__: inbox
    await peer.start_runner(url)
    peer.serve("echo", topic, echo)
    invoke: Invoke = (await peer.connect("echo", topic)).invoke
    return invoke


async def time_calls(invoke: Invoke, seconds: float, size: int, in_flight: int) -> dict[str, float]:
    """Each caller makes its next call when its last has returned."""
    took: list[float] = []
    ids = itertools.count()
    began, cpu = time.perf_counter(), time.process_time()

    async def caller() -> None:
        now = time.perf_counter()
        while not took or now < began + seconds:
            payload = {"query": str(next(ids)).ljust(size, "x")}
            peer.expect(await invoke(payload), payload)
            before, now = now, time.perf_counter()
            took.append(now - before)

    await asyncio.gather(*(caller() for _ in range(in_flight)))
    wall, cpu = time.perf_counter() - began, time.process_time() - cpu
    took.sort()
    return {
        "call_count": len(took),
        "call_per_s": len(took) / wall,
        "call_cpu_us": cpu * 1e6 / len(took),
        "call_p50_us": took[len(took) // 2] * 1e6,
        "call_p99_us": took[len(took) * 99 // 100] * 1e6,
    }


def peak_mib() -> float:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


async def main(url: str, topic: str, inbox: str, seconds: str, size: str, in_flight: str) -> None:
    logging.disable(logging.CRITICAL)
    invoke = in_memory(topic) if url == "memory" else await on_pulsar(url, topic, inbox)
    await time_calls(invoke, float(seconds) / 10, int(size), 1)  # to warm up
    figures = await time_calls(invoke, float(seconds), int(size), int(in_flight))
    peer.say(**figures, peak_mib=peak_mib())
    # Its consumers' threads would take seconds to end.
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
