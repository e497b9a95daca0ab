"""One openJiuwen runner on ./mq.toml: `runner.py NAME`. It serves NAME, and checks each agent that stdin names."""

import asyncio
import sys

import ojw_peer as peer


async def check(name):
    client = await peer.connect(name, peer.topic_of(name))
    if name != "rust":
        return await peer.run_checks(client, 40)
    peer.expect(await client.invoke({"query": "上海"}), {"query": "上海"})
    peer.expect([chunk async for chunk in client.stream(list(range(100)))], list(range(100)))
    return 0


async def main(name):
    await peer.start_runner("anymq:mq.toml")
    peer.serve(name, peer.topic_of(name))
    peer.say(event="ready")
    while other := (await asyncio.to_thread(sys.stdin.readline)).strip():
        peer.say(event="checked", status=await check(other))
    peer.expect(await peer.Runner.stop(), True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
