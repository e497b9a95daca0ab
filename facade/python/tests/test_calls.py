import asyncio
import itertools
import json
import threading

import pydantic
import pytest
from support import CLI, across_processes, on_every_backend, ready, rust, soon

import anymq


async def shout(request):
    return request.payload.upper()


async def count(request):
    for number in range(request.payload):
        yield number


@across_processes
async def test_rust_and_python_call_each_other(mq, config, spawn):
    await mq.serve("python", invoke=shout, stream=count)
    assert json.loads(await rust(config, "invoke", "python", '"hi"')) == "HI"
    assert (await rust(config, "stream", "python", "300")).split() == [str(number) for number in range(300)]

    await ready(spawn(CLI, "serve", "--agent", "rust", "--echo"))
    values = [None, 0, "", {"big": 10**30}, "上海"]
    assert [await mq.invoke(anymq.Agent("rust"), value) for value in values] == values
    assert [chunk async for chunk in mq.stream(anymq.Agent("rust"), values)] == values


@on_every_backend
async def test_cancelling_a_task_cancels_the_handler(mq, config):
    events = asyncio.Queue()

    async def hang(request):
        events.put_nowait("started")
        try:
            await asyncio.Future()
        except asyncio.CancelledError:
            events.put_nowait("cancelled")
            raise

    async def hang_after_one(request):
        yield 1
        await hang(request)

    async def read_all():
        return [chunk async for chunk in mq.stream("slow", timeout=0)]

    async with await anymq.connect(config) as serving:
        await serving.serve("slow", invoke=hang, stream=hang_after_one)
        for call in (mq.invoke("slow", timeout=0), read_all()):
            task = asyncio.create_task(call)
            assert await soon(events.get()) == "started"
            task.cancel()
            assert await soon(events.get()) == "cancelled"
            assert task.cancelled()


@pytest.mark.parametrize("is_async", [True, False])
async def test_leaving_the_loop_ends_an_endless_generator(mq, is_async):
    ended = threading.Event()

    def endless(_):
        try:
            yield from itertools.count()
        finally:
            ended.set()

    async def endless_async(_):
        try:
            for number in itertools.count():
                yield number
        finally:
            ended.set()

    await mq.serve("t", stream=endless_async if is_async else endless)
    async for number in mq.stream("t"):
        if number == 5:
            break
    assert await asyncio.to_thread(ended.wait, 60)


@on_every_backend
async def test_a_call_that_comes_back_to_its_server_does_not_wait_for_itself(mq):
    async def factorial(request):
        return 1 if request.payload == 0 else request.payload * await mq.invoke("async", request.payload - 1)

    def on_a_thread(request):
        return (
            1 if request.payload == 0 else request.payload * anymq.BlockingMq(mq).invoke("plain", request.payload - 1)
        )

    await mq.serve("async", invoke=factorial, concurrency=1)
    await mq.serve("plain", invoke=on_a_thread, concurrency=1)
    assert [await mq.invoke(topic, 4) for topic in ("async", "plain")] == [24, 24]


async def test_endless_recursion_is_refused(mq):
    async def again(_):
        return await asyncio.create_task(mq.invoke("t"))

    await mq.serve("t", invoke=again)
    with pytest.raises(anymq.RemoteError, match="end the recursion"):
        await mq.invoke("t")


async def test_failures_reach_the_caller_with_their_code(mq):
    async def refuse(request):
        raise anymq.HandlerError(f"no {request.message.headers['item']}", code=404)

    async def break_off(_):
        yield 1
        yield object()

    await mq.serve("t", invoke=refuse, stream=break_off)
    with pytest.raises(anymq.RemoteError, match="^no tea$") as raised:
        await mq.invoke("t", headers={"item": "tea"})
    assert (raised.value.code, raised.value.is_temporary) == (404, False)
    chunks = mq.stream("t")
    assert await anext(chunks) == 1
    with pytest.raises(anymq.RemoteError, match="object has no JSON form"):
        await anext(chunks)
    with pytest.raises(TimeoutError, match="no server") as raised:
        await mq.invoke("nobody", timeout=0.05)
    assert isinstance(raised.value, anymq.TimeoutError) and raised.value.is_temporary


async def test_models_are_validated_at_both_ends(mq):
    class Query(pydantic.BaseModel):
        text: str

    async def echo(request):
        assert 0 < request.remaining <= 50
        return request.payload

    await mq.serve("t", invoke=echo, stream=lambda request: [request.payload], model=Query)
    assert await mq.invoke("t", Query(text="a"), model=Query, timeout=50) == Query(text="a")
    assert [chunk async for chunk in mq.stream("t", {"text": "b"}, model=Query)] == [Query(text="b")]
    with pytest.raises(anymq.RemoteError, match="text: Field required"):
        await mq.invoke("t", {})
    with pytest.raises(anymq.DecodeError, match="no valid int"):
        await mq.invoke("t", {"text": "c"}, model=int, timeout=50)
