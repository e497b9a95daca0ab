import asyncio
import json

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support import eventually, rust, soon

import anymq
from anymq import _loop


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer", provider.get_tracer)
    return exporter.get_finished_spans


@pytest.mark.parametrize("backend", ["sqlite"])
async def test_one_trace_runs_from_a_publish_through_its_handler_and_its_call(mq, config, spans):
    async def bill(_):
        await mq.invoke("bank")

    await mq.serve("bank", invoke=lambda _: "paid")
    await mq.subscribe("orders", "billing", bill)
    await mq.declare("orders", "rust")
    with trace.get_tracer("test").start_as_current_span("checkout"):
        await mq.publish("orders", "x")
    await eventually(lambda: len(spans()) == 5)
    by_name = {span.name: span for span in spans()}
    chain = [by_name[name] for name in ["checkout", "publish orders", "handle orders", "call bank", "serve bank"]]
    assert [span.parent.span_id for span in chain[1:]] == [span.context.span_id for span in chain[:-1]]

    message = json.loads(await rust(config, "consume", "orders", "--group", "rust", "--count", "1", "--json"))
    assert f"{chain[1].context.trace_id:032x}-{chain[1].context.span_id:016x}" in message["headers"]["traceparent"]


async def test_a_message_without_a_trace_does_not_join_the_subscribers(mq, spans):
    parents = asyncio.Queue()
    with trace.get_tracer("test").start_as_current_span("start-up"):
        await mq.subscribe("t", "g", lambda _: parents.put(trace.get_current_span().parent))
    await _loop.run(mq._native.publish("t", anymq.Message("x", headers={"traceparent": b"\xff"})))
    assert await soon(parents.get()) is None
