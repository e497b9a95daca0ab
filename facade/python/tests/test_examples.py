import asyncio
import http.client
import json
import re
import sys

import pytest
from support import PROGRAMS, REPOSITORY, line, ready, run


def samples(page):
    return re.findall(r"```python\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("backend", ["memory", "kafka"])
def test_the_readmes_sample_runs(config):
    [sample] = samples("README.md")
    assert sorted(run(config, sys.executable, "-c", sample).splitlines()) == ["HI", "billing 1999"]


def test_the_manuals_samples_run_and_pass_the_type_checker(config):
    files = []
    for number, sample in enumerate(samples("docs/python.md")):
        files.append(config.with_name(f"sample{number}.py"))
        files[-1].write_text(sample)
        run(config, sys.executable, files[-1])
    assert len(files) >= 4
    options = ["--check-untyped-defs", "--ignore-missing-imports", "--follow-imports=silent"]
    typed = [file for file in files if "openjiuwen" not in file.read_text()]
    assert "Success" in run(config, sys.executable, "-m", "mypy", *options, *typed)


@pytest.mark.parametrize("backend", ["sqlite", "amqp", "pulsar"])
async def test_a_python_agent_streams_to_a_rust_gateway(spawn):
    agent = spawn(sys.executable, "-u", REPOSITORY / "facade/python/examples/agent.py", "mq.toml")
    address = (await ready(spawn(PROGRAMS / "examples/gateway", "mq.toml", "127.0.0.1:0"))).split()[-1]
    assert await line(agent.stdout) == "ready"

    def ask():
        connection = http.client.HTTPConnection(address, timeout=60)
        connection.request("POST", "/ask", "queues")
        return connection.getresponse().read().decode()

    events = re.findall(r"^data: (.*)$", await asyncio.to_thread(ask), re.MULTILINE)
    assert "".join(json.loads(event)["text"] for event in events).startswith("You asked about queues, ")
    agent.terminate()
    assert await asyncio.to_thread(agent.wait) == 0
