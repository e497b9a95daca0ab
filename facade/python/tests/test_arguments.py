import inspect
import re
import sys

import pytest
from support import REPOSITORY, run

import anymq
from anymq import _loop, _native


async def handle(delivery):
    pass


async def generate(request):
    yield 1


MISTAKES = [
    (lambda mq: mq.publish("a b", "x"), anymq.InvalidNameError, "a b"),
    (lambda mq: mq.publish(7, "x"), TypeError, "int"),
    (lambda mq: mq.publish("t", 7), TypeError, "Message.json"),
    (lambda mq: mq.publish("t", {1, 2}), TypeError, "set has no JSON form"),
    (lambda mq: mq.publish("t", [float("nan")]), ValueError, "JSON"),
    (lambda mq: mq.publish("t", "x", timeout="5s"), TypeError, '"timeout": expected seconds or a timedelta'),
    (lambda mq: mq.publish("t", "x", timeout=-1), ValueError, '"timeout": expected zero seconds or more'),
    (lambda mq: mq.publish("t", "x", to_group="nobody"), anymq.NotFoundError, "nobody"),
    (lambda mq: mq.publish("t", anymq.Message("x", priority=10)), anymq.InvalidMessageError, "priority"),
    (lambda mq: mq.publish_all("t", "abc"), TypeError, "use `publish`"),
    (lambda mq: anymq.Message("x", kye="k"), TypeError, 'unexpected keyword argument "kye"'),
    (lambda mq: anymq.Message("x", key=7), TypeError, '"key"'),
    (lambda mq: anymq.Message("x", priority=-1), ValueError, '"priority"'),
    (lambda mq: anymq.Message("x", headers={"n": 1}), TypeError, 'str or bytes for "n"'),
    (lambda mq: anymq.Message({"n": 1}), TypeError, "Message.json"),
    (lambda mq: mq.subscribe("t", handle), TypeError, "name of a group"),
    (lambda mq: mq.subscribe("t", "a.b", handle), anymq.InvalidNameError, "a.b"),
    (lambda mq: mq.subscribe("t", "g", "handle"), TypeError, "must be a function"),
    (lambda mq: mq.subscribe("t", "g", lambda: None), TypeError, "must take one argument"),
    (lambda mq: mq.subscribe("t", "g", generate), TypeError, "generator"),
    (lambda mq: mq.subscribe("t", "g", handle, orderd=True), TypeError, "orderd"),
    (lambda mq: mq.subscribe("t", "g", handle, ordered="no"), TypeError, '"ordered"'),
    (lambda mq: mq.subscribe("t", "g", handle, tags="eu"), TypeError, "a list of str"),
    (lambda mq: mq.subscribe("t", "g", handle, retry=3), TypeError, "RetryPolicy"),
    (lambda mq: mq.subscribe("t", "g", handle, concurrency=0), anymq.ConfigError, "concurrency"),
    (lambda mq: mq.subscribe("t", "g", handle, start_at="earliest"), anymq.UnsupportedError, "memory"),
    (lambda mq: mq.subscribe("t", "g", concurrency=2), TypeError, "needs a handler"),
    (lambda mq: mq.serve("t"), TypeError, "needs a handler"),
    (lambda mq: mq.serve("t", invoke=generate), TypeError, "as `stream`"),
    (lambda mq: mq.invoke(None), TypeError, "anymq.Agent"),
    (lambda mq: mq.stream("a b"), anymq.InvalidNameError, "a b"),
    (lambda mq: mq.stream("t", timeout=True), TypeError, '"timeout"'),
    (lambda mq: mq.status("t", "nobody"), anymq.NotFoundError, "nobody"),
    (lambda mq: anymq.connect("missing.toml"), anymq.ConfigError, "missing.toml"),
    (lambda mq: anymq.connect("amqp://user:secret@127.0.0.1"), anymq.ConfigError, "not a URL"),
    (lambda mq: mq.subscribe("t", "g", handle, model={"cents": int}), TypeError, "must be a class"),
    (lambda mq: anymq.Agent(5), TypeError, "must be str"),
    (lambda mq: anymq.connect(backend="kafak"), anymq.ConfigError, "kafka"),
]


@pytest.mark.parametrize(("mistake", "kind", "text"), MISTAKES)
async def test_a_mistake_raises_at_the_call_and_names_its_cause(mq, mistake, kind, text):
    with pytest.raises(kind, match=re.escape(text)):
        if inspect.isawaitable(call := mistake(mq)):
            await call


def test_each_kind_of_error_has_its_class():
    source = (REPOSITORY / "facade/core/src/error.rs").read_text()
    kinds = re.findall(r"^    (\w+),$", source.split("pub enum ErrorKind {")[1].split("\n}")[0], re.MULTILINE)
    assert len(kinds) > 15 and all(issubclass(getattr(anymq, f"{kind}Error"), anymq.Error) for kind in kinds)


async def test_a_panic_is_an_exception_and_the_connection_goes_on(mq):
    with pytest.raises(anymq.InternalError, match="on purpose"):
        await _loop.run(_native.Operation._panicking())
    await mq.health()


def test_the_stubs_match_the_module(config):
    assert "Success" in run(config, sys.executable, "-m", "mypy.stubtest", "anymq._native")
