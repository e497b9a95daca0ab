"""The shapes that a handler may have, and the ways in which it may end."""

import asyncio
import datetime
import functools
import threading

import pydantic
import pytest
from support import dead_letters, eventually, soon

import anymq

TWICE = anymq.RetryPolicy(2, backoff=0.01)


async def test_a_failing_task_group_is_a_failure_and_no_cancellation(mq):
    async def fail():
        await asyncio.sleep(0)
        raise ValueError

    async def handle(_):
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())

    await mq.subscribe("t", "g", handle, retry=TWICE)
    await mq.publish("t", "x")
    [letter] = await dead_letters(mq, "t", "g", 1)
    assert letter.origin.attempts == 2 and "ExceptionGroup" in letter.error_msg
    await mq.health()


async def test_a_thread_that_has_timed_out_holds_up_no_other_message(mq):
    may_end = threading.Event()

    def handle(delivery):
        if delivery.message.body == b"stuck":
            may_end.wait()

    subscription = await mq.subscribe("t", "g", handle, handler_timeout=2, retry=anymq.RetryPolicy(1))
    await mq.publish_all("t", ["stuck", "a", "b"])
    await eventually(lambda: subscription.stats().succeeded == 2)
    assert [letter.body for letter in await dead_letters(mq, "t", "g", 1)] == [b"stuck"]
    may_end.set()


async def test_a_decorator_may_supply_arguments_and_cannot_hide_a_generator(mq):
    def with_list(function):
        return functools.wraps(function)(lambda delivery: function(delivery, seen))

    async def note(delivery, seen):
        seen.append(delivery.message.body)

    async def generate(delivery, seen):
        yield

    seen = []
    noting = await mq.subscribe("t", "notes", with_list(note), limit=1)
    generating = await mq.subscribe("t", "generates", with_list(generate))
    await mq.publish("t", "x")
    await soon(asyncio.gather(noting.wait_closed(), generating.wait_closed()))
    assert (seen, (await mq.status("t", "generates")).backlog) == ([b"x"], 1)
    with pytest.raises(anymq.Error, match="generator"):
        await mq.health()


class Line(pydantic.BaseModel, extra="forbid"):
    cents: int

    @pydantic.computed_field
    def euros(self) -> float:
        return self.cents / 100


@pydantic.dataclasses.dataclass
class Due:
    day: datetime.date


@pytest.mark.parametrize("value", [Line(cents=5), Due(datetime.date(2030, 1, 1))])
def test_a_model_reads_what_it_has_written(value):
    assert anymq.Message.json(value).decode_json(type(value)) == value


async def test_a_model_in_the_annotation_counts(mq):
    async def euros(request: anymq.Request[Line]):
        return request.payload.euros

    async def handle(delivery: "anymq.Delivery[Line]"):
        pass

    await mq.serve("s", invoke=euros)
    assert await mq.invoke("s", {"cents": 250}) == 2.5
    await mq.subscribe("t", "g", handle)
    await mq.publish("t", {"cents": "many"})
    assert "no valid Line" in (await dead_letters(mq, "t", "g", 1))[0].error_msg


async def test_a_close_waits_for_a_delivery_that_another_task_has_read_with_a_timeout(mq):
    deliveries, has_read, is_closing = await mq.subscribe("t", "g"), asyncio.Event(), asyncio.Event()

    async def work():
        delivery = await asyncio.wait_for(anext(deliveries), 60)
        has_read.set()
        await is_closing.wait()
        delivery.ack()

    await mq.publish("t", "x")
    working = asyncio.create_task(work())
    await has_read.wait()
    is_closing.set()
    await deliveries.close()  # It begins before the worker runs again.
    await working
    assert (await mq.status("t", "g")).backlog == 0
