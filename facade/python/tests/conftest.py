import os
import signal
import subprocess
import uuid

import pytest
from support import SHARED, URLS

import anymq


@pytest.fixture
def backend():
    return "memory"


@pytest.fixture
def config(backend, tmp_path):
    """An mq.toml whose prefix no other test has."""
    text = f'backend = "{backend}"\nprefix = "py-{uuid.uuid4().hex[:10]}"\n'
    if backend in URLS:
        url = os.environ.get(f"ANYMQ_TEST_{backend.upper()}_URL", URLS[backend])
        text += f'[backends.{backend}]\nurl = "{url}"\n'
    elif backend in SHARED:
        text += f'[backends.sqlite]\npath = "{tmp_path / "anymq.db"}"\n'
    path = tmp_path / "mq.toml"
    path.write_text(text)
    return path


@pytest.fixture
async def mq(config):
    async with await anymq.connect(config) as mq:
        yield mq


@pytest.fixture
def spawn(config):
    """Starts a program beside the test's mq.toml, and kills it at the test's end."""
    children = []

    def spawn(*command):
        pipe = subprocess.PIPE
        child = subprocess.Popen(
            command,
            cwd=config.parent,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            text=True,
            # A shell's background jobs inherit that Ctrl-C is ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        children.append(child)
        return child

    yield spawn
    for child in children:
        with child:
            child.kill()
