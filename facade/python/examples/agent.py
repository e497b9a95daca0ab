"""An agent that streams its answers until Ctrl-C or SIGTERM. The Rust example `gateway` puts it on the web.

    python facade/python/examples/agent.py config-examples/sqlite.toml
    cargo run -p anymq --no-default-features --features sqlite --example gateway config-examples/sqlite.toml
    curl -N -d queues 127.0.0.1:8000/ask

Give both another mq.toml, and they run on that backend.
"""

import asyncio
import sys
from collections.abc import AsyncIterator
from typing import Any

import anymq


async def answer(request: anymq.Request[Any]) -> AsyncIterator[dict[str, str]]:
    """Stands in for a language model. It is cancelled when the gateway's client goes away."""
    for word in f"You asked about {request.payload['query']}, and here is all that I know of it.".split():
        await asyncio.sleep(0.08)
        yield {"text": f"{word} "}


async def main(config: str = "mq.toml") -> None:
    async with await anymq.connect(config) as mq:
        await mq.serve(anymq.Agent("storyteller"), stream=answer)
        print("ready", flush=True)
        await anymq.wait_for_signal()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
