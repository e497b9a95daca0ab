import asyncio
import contextvars
import dataclasses
import json
import logging
import threading
from datetime import timedelta

import pydantic
import pytest
from support import CLI, across_processes, dead_letters, eventually, on_every_backend, run, rust, soon

import anymq

QUICKLY = anymq.RetryPolicy(3, backoff=0.01)


class Order(pydantic.BaseModel):
    id: str
    cents: int = pydantic.Field(alias="amountCents")


@across_processes
async def test_a_message_passes_whole_to_rust_and_back(mq, config):
    await mq.declare("orders", "rust")
    properties = {"key": "A1", "tag": "eu", "correlation_id": "c", "priority": 3, "index_keys": ["a", "b"], "flag": -1}
    headers = {"text": "上海", "bytes": b"\xff\x00"}
    sent = await mq.publish("orders", anymq.Message.json({"n": 10**30}, headers=headers, ttl=600, **properties))
    printed = await rust(config, "consume", "orders", "--group", "rust", "--count", "1", "--json")
    assert json.loads(printed)["payload"] == {"n": 10**30}

    received = asyncio.Queue()
    await mq.subscribe("again", "python", received.put)
    (config.parent / "line").write_text(printed)
    await asyncio.to_thread(run, config, "sh", "-c", '"$0" publish again --jsonl <line', CLI)
    delivery = await soon(received.get())
    assert (delivery.message, delivery.topic, delivery.group, delivery.attempt) == (sent, "again", "python", 1)
    assert {name: getattr(delivery.message, name) for name in properties} == properties
    assert (delivery.message.headers, delivery.payload) == (headers, {"n": 10**30})


@on_every_backend
async def test_keys_keep_their_order_through_retries_and_a_bad_model_is_a_dead_letter(mq):
    handled, failed = [], set()

    async def bill(delivery):
        order = delivery.payload
        if order.cents % 7 == 0 and order.cents not in failed:
            failed.add(order.cents)
            raise ConnectionError("the bank is away")
        await asyncio.sleep(0)
        handled.append(order)

    billing = await mq.subscribe("orders", "billing", bill, model=Order, ordered=True, concurrency=8, retry=QUICKLY)
    orders = [Order(id=f"k{n % 4}", amountCents=n) for n in range(40)]
    await mq.publish("orders", {"id": "k0", "amountCents": "many"})
    await mq.publish_all("orders", [anymq.Message.json(order, key=order.id) for order in orders])
    [letter] = await dead_letters(mq, "orders", "billing", 1)
    await eventually(lambda: len(handled) == len(orders))
    assert sorted(handled, key=lambda order: order.id) == sorted(orders, key=lambda order: order.id)
    assert "no valid Order: amountCents: Input should be a valid integer" in letter.error_msg
    assert (letter.origin.attempts, billing.stats().retried) == (1, 6)


@on_every_backend
async def test_a_scheduled_retry_ends_as_a_dead_letter_that_can_be_redriven(mq):
    attempts = []

    def flaky(delivery):
        attempts.append(delivery.attempt)
        if len(attempts) < 3:
            raise anymq.HandlerError("not yet", code=42)

    await mq.subscribe("mail", "send", flaky, retry=anymq.RetryPolicy.schedule([timedelta(seconds=1)]))
    await mq.publish("mail", "hello")
    [letter] = await dead_letters(mq, "mail", "send", 1)
    assert (letter.error_code, letter.error_msg, letter.decode_text()) == (42, "not yet", "hello")
    assert await mq.dead_letters("mail", "send", error="not yet").redrive() == 1
    await eventually(lambda: attempts == [1, 2, 1])
    await mq.health()


@on_every_backend
async def test_async_for_settles_by_hand_and_a_close_gives_back_the_rest(mq):
    seen = []
    async with await mq.subscribe("jobs", "workers", ordered=True, retry=QUICKLY) as deliveries:
        await mq.publish_all("jobs", [anymq.Message(text, key="k") for text in "abc"])
        async for delivery in deliveries:
            seen.append((delivery.message.decode_text(), delivery.attempt))
            if seen[-1] == ("a", 1):
                delivery.fail("once more")
            elif seen[-1] == ("c", 1):
                break
            else:
                with delivery:
                    pass
    assert seen == [("a", 1), ("a", 2), ("b", 1), ("c", 1)]
    async for delivery in await mq.subscribe("jobs", "workers", ordered=True, limit=1):
        seen.append(delivery.message.decode_text())
        delivery.ack()
    assert seen[4:] == ["c"]


async def test_async_for_makes_a_dead_letter_of_a_bad_model(mq):
    deliveries = await mq.subscribe("orders", "billing", model=Order)
    await mq.publish_all("orders", [b"\xff", Order(id="A", amountCents=1)])
    with await soon(anext(deliveries)) as delivery:
        assert delivery.payload.cents == 1
    [letter] = await dead_letters(mq, "orders", "billing", 1)
    assert "Invalid JSON" in letter.error_msg


async def test_a_paused_subscription_starts_nothing_until_it_resumes(mq):
    handled = []
    subscription = await mq.subscribe("t", "g", handled.append)
    witness = await mq.broadcast("t")
    subscription.pause()
    await mq.publish("t", "x")
    (await soon(anext(witness))).ack()
    assert (handled, subscription.stats().is_paused, (await mq.status("t", "g")).backlog) == ([], True, 1)
    subscription.resume()
    await eventually(lambda: subscription.stats().succeeded == 1)


async def test_handlers_have_the_subscribers_variables_and_a_plain_function_has_a_thread(mq):
    tenant, seen = contextvars.ContextVar("tenant"), []

    def note(_):
        seen.append((tenant.get(), threading.current_thread() is threading.main_thread()))
        tenant.set("changed")

    async def on_loop(delivery):
        note(delivery)

    tenant.set("acme")
    for group, handler in {"async": on_loop, "lambda": lambda delivery: on_loop(delivery), "plain": note}.items():
        subscription = await mq.subscribe(group, group, handler, limit=2)
        await mq.publish_all(group, ["1", "2"])
        await soon(subscription.wait_closed())
    assert seen == [("acme", True)] * 4 + [("acme", False)] * 2


async def test_a_plain_function_publishes_through_the_same_connection(mq):
    await mq.subscribe("in", "relay", lambda delivery: anymq.BlockingMq(mq).publish("out", delivery.message))
    out = await mq.subscribe("out", "reader")
    sent = await mq.publish("in", "x")
    with await soon(anext(out)) as delivery:
        assert delivery.message == sent


@pytest.mark.parametrize(
    ("error", "attempts", "text"),
    [
        (KeyError("k"), 3, "KeyError: 'k'"),
        (anymq.HandlerError("half \ud83d"), 3, "half \ufffd"),
        (asyncio.CancelledError(), 3, "CancelledError"),
        (anymq.PermanentError("never"), 1, "never"),
        (anymq.HandlerError("later", retry_after=0.001), 3, "later"),
        (anymq.HandlerError("odd", code=2**40), 3, "odd (its `code`"),
    ],
)
async def test_an_exception_decides_the_fate_of_its_message(mq, error, attempts, text):
    async def fail(_):
        raise error

    await mq.subscribe("t", "g", fail, retry=QUICKLY)
    await mq.publish("t", "x")
    [letter] = await dead_letters(mq, "t", "g", 1)
    assert letter.origin.attempts == attempts and text in letter.error_msg
    assert await mq.dead_letters("t", "g").purge() == 1


async def test_a_release_keeps_the_message_and_fails_the_health_until_the_close(mq):
    async def release(_):
        raise anymq.ReleaseError("no disk")

    subscription = await mq.subscribe("t", "g", release)
    await mq.publish("t", "x")
    await soon(subscription.wait_closed())
    with pytest.raises(anymq.ClosedError, match="no disk"):
        await mq.health()
    await subscription.close()
    await mq.health()
    assert (await mq.status("t", "g")).backlog == 1


async def test_a_timeout_cancels_the_handler(mq):
    cancelled = asyncio.Event()

    async def hang(_):
        try:
            await asyncio.Future()
        finally:
            cancelled.set()

    await mq.subscribe("t", "g", hang, handler_timeout=0.5, retry=anymq.RetryPolicy(1))
    await mq.publish("t", "x")
    await soon(cancelled.wait())
    [letter] = await dead_letters(mq, "t", "g", 1)
    assert "timed out" in letter.error_msg


async def test_a_handler_can_close_its_own_subscription_and_connection(config):
    mq, returned = await anymq.connect(config), asyncio.Event()

    async def last(_):
        await subscription.close()
        await mq.close()
        returned.set()

    subscription = await mq.subscribe("t", "g", last)
    await mq.publish("t", "x")
    await soon(returned.wait())
    await mq.close()
    assert subscription.stats().succeeded == 1
    with pytest.raises(anymq.ClosedError):
        await mq.publish("t", "x")


async def test_the_engines_warnings_and_a_handlers_traceback_reach_logging(mq, caplog):
    await mq.subscribe("t", "g", lambda _: 1 / 0, retry=anymq.RetryPolicy(1))
    sent = await mq.publish("t", "x")
    [record] = await eventually(lambda: [line for line in caplog.records if "dead-lettered" in line.getMessage()])
    assert (record.name, record.levelno) == ("anymq", logging.WARNING) and sent.message_id in record.getMessage()
    assert "ZeroDivisionError" in caplog.text and "Traceback" in caplog.text


async def test_publish_all_can_give_each_outcome(mq):
    messages = ["small", b"x" * 1_000_000, "small"]
    with pytest.raises(anymq.TooLargeError):
        await mq.publish_all("t", messages)
    outcomes = await mq.publish_all("t", messages, return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [anymq.Message, anymq.TooLargeError, anymq.Message]


def test_payloads_of_each_kind():
    @dataclasses.dataclass
    class Line:
        order: Order

    message = anymq.Message.json([Line(Order(id="é", amountCents=1)), "\ud83d"])
    assert message.body == '[{"order":{"id":"é","amountCents":1}},"\\ud83d"]'.encode()
    assert (anymq.Message().payload, anymq.Message(b"").payload) == (None, b"")
    assert anymq.Message(message, key="k").content_type == "application/json"
    with pytest.raises(anymq.DecodeError, match="not JSON"):
        anymq.Message("{").decode_json()
