import asyncio
import importlib.metadata
import json
import sys
from pathlib import Path

import pytest
from support import CLI, REPOSITORY, across_processes, eventually, line, ready, rust, soon

import anymq


@pytest.fixture
def start_runner(spawn, config):
    async def start(name):
        # Its logs would fill a pipe that nobody reads.
        script = f'PYTHONPATH="$PYTHONPATH:$1" exec "$0" "$2" {name} 2>{name}.log'
        runner = spawn(
            "sh", "-c", script, sys.executable, REPOSITORY / "integration/peers", Path(__file__).with_name("runner.py")
        )
        assert "ready" in await line(runner.stdout), (config.parent / f"{name}.log").read_text()
        return runner

    return start


async def check(runner, agent):
    print(agent, file=runner.stdin, flush=True)
    while "event" not in (said := json.loads(await line(runner.stdout))):
        assert said["ok"], said
    assert said == {"event": "checked", "status": 0}


async def stop(runner):
    runner.stdin.close()
    assert await soon(asyncio.to_thread(runner.wait)) == 0


@across_processes
async def test_two_runners_call_each_other_and_rust_and_a_crash_leaves_no_reply_topic(
    backend, config, spawn, start_runner
):
    await ready(spawn(CLI, "serve", "--agent", "rust", "--echo"))
    first, second = await asyncio.gather(start_runner("first"), start_runner("second"))
    await asyncio.gather(check(first, "second"), check(second, "first"))
    await check(first, "rust")
    assert json.loads(await rust(config, "invoke", "--agent", "first", '{"n": 1}')) == {"n": 1}
    chunks = await rust(config, "stream", "--agent", "first", '{"count": 50}')
    assert [json.loads(chunk)["i"] for chunk in chunks.splitlines()] == list(range(50))

    second.kill()
    await stop(first)
    # The other brokers remove a dead caller's inbox by themselves.
    if backend in ("kafka", "rocketmq"):

        async def stale_inboxes():
            await asyncio.sleep(1)
            return "anymq..inbox." in await rust(config, "prune", "--dry-run")

        assert "openjiuwen.reply" not in await rust(config, "topics", "--all")
        await eventually(stale_inboxes)
        await stop(await start_runner("second"))
        assert not await stale_inboxes()


def test_an_untested_version_gets_a_warning(monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "0.2.0")
    monkeypatch.setattr(anymq.openjiuwen, "_is_installed", True)
    with pytest.warns(UserWarning, match="tested with openjiuwen 0.1.19.post2, and this is 0.2.0"):
        anymq.openjiuwen.install("mq.toml")
