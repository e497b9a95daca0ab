import asyncio
import inspect
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

URLS = {
    "pulsar": "pulsar://127.0.0.1:6650",
    "amqp": "amqp://guest:guest@127.0.0.1:5672/%2f",
    "rocketmq": "127.0.0.1:9876",
    "kafka": "127.0.0.1:9092",
}
SHARED = [*URLS, "sqlite"]
PATIENCE = 120
REPOSITORY = Path(__file__).parents[3]
PROGRAMS = Path(os.environ.get("CARGO_TARGET_DIR", REPOSITORY / "target")).absolute() / "debug"
CLI = PROGRAMS / "anymq"

on_every_backend = pytest.mark.parametrize("backend", [*SHARED, "memory"])
across_processes = pytest.mark.parametrize("backend", SHARED)


async def soon(awaitable):
    return await asyncio.wait_for(awaitable, PATIENCE)


async def eventually(check):
    """Gives the first true result of a function, which may be async."""
    async with asyncio.timeout(PATIENCE):
        while True:
            result = check()
            if inspect.isawaitable(result):
                result = await result
            if result:
                return result
            await asyncio.sleep(0.05)


async def dead_letters(mq, topic, group, count):
    async def are_counted():
        return (await mq.status(topic, group)).dead_letters == count

    await eventually(are_counted)
    return await mq.dead_letters(topic, group).list()


def python(code):
    return [sys.executable, "-u", "-c", textwrap.dedent(code)]


def run(config, *command):
    """Runs a program beside the mq.toml, and gives what it prints."""
    done = subprocess.run(command, cwd=config.parent, capture_output=True, text=True, timeout=PATIENCE, input="")
    assert done.returncode == 0, done.stderr
    return done.stdout


async def rust(config, *arguments):
    return await asyncio.to_thread(run, config, CLI, *arguments)


async def line(stream):
    text = await soon(asyncio.to_thread(stream.readline))
    assert text, "the program has ended"
    return text.rstrip("\n")


async def ready(child):
    """Waits until a Rust program says so, and gives that line."""
    while not (said := await line(child.stderr)).startswith("ready"):
        pass
    return said
