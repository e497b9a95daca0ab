"""Calls: whom they are for, and the serving side."""

import inspect
from collections.abc import AsyncIterable, Awaitable, Callable, Generator, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

from anymq import _handlers, _json, _loop, _native
from anymq._service import Service
from anymq._tracing import Tracer
from anymq.message import Message

T = TypeVar("T")


@dataclass(frozen=True)
class Agent:
    """An openJiuwen agent, to call or to serve as in place of a topic."""

    id: str
    version: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.id, str) or not isinstance(self.version, str):
            raise TypeError(f"an agent's id and version must be str, not {self.id!r} and {self.version!r}")


def native_target(target: str | Agent) -> str | tuple[str, str]:
    if isinstance(target, Agent):
        return target.id, target.version
    if isinstance(target, str):
        return target
    raise TypeError(f"expected a topic's name or an anymq.Agent, not {type(target).__name__}")


def name_of(target: str | Agent) -> str:
    return target.id if isinstance(target, Agent) else target


class Request(Generic[T]):
    """One call. Its handler is cancelled when the caller goes away or the deadline passes."""

    payload: T
    """The server's `model`, or else the decoded JSON."""

    def __init__(self, native: _native.Request, decode: _json.Decoder) -> None:
        self._native = native
        self.payload = decode(native.json)

    @property
    def id(self) -> str:
        """It stays the same when an idempotent call runs again."""
        return self._native.id

    @property
    def remaining(self) -> float | None:
        """The seconds until the caller stops waiting, if it ever does. It suits the `timeout` of a nested call."""
        return self._native.remaining

    @cached_property
    def message(self) -> Message:
        """The message that carried the request, for its headers."""
        return Message(self._native.message)

    def __repr__(self) -> str:
        return f"<Request {self.id!r}>"


class Server(Service):
    """A running server. It runs until it or its connection is closed."""


InvokeHandler = Callable[[Request[T]], object]
Chunks = AsyncIterable[object] | Iterable[object]
StreamHandler = Callable[[Request[T]], Chunks | Awaitable[Chunks]]


def invoke_handler(function: InvokeHandler[Any], model: Any, topic: str, tracer: Tracer) -> _native.Handler:
    if inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function):
        raise TypeError("`invoke` must return one reply; pass a generator as `stream`")
    handler = _handlers.Function(function, "request")
    decode = _json.decoder(handler.annotated_model() if model is None else model)

    async def work(_: _native.Attempt, native: _native.Request) -> bytes:
        with tracer.handling("serve", topic, native):
            return _json.encode(await handler.call(Request(native, decode)))

    return _handlers.handler(work, topic)


def stream_handler(function: StreamHandler[Any], model: Any, topic: str, tracer: Tracer) -> _native.Handler:
    handler = _handlers.Function(function, "request")
    decode = _json.decoder(handler.annotated_model() if model is None else model)

    async def work(attempt: _native.Attempt, native: _native.Request) -> None:
        with tracer.handling("serve", topic, native):
            chunks = await handler.call(Request(native, decode))
            if isinstance(chunks, AsyncIterable):
                await _send_async(attempt, chunks)
            elif isinstance(chunks, Iterable) and not _json.is_one_value(chunks):
                await _handlers.on_thread(_send_blocking, attempt, chunks)
            else:
                raise TypeError(f"`stream` must yield its chunks, and it returned {type(chunks).__name__}")

    return _handlers.handler(work, topic)


async def _send_async(attempt: _native.Attempt, chunks: AsyncIterable[object]) -> None:
    try:
        async for chunk in chunks:
            await _loop.run(attempt.send_chunk(_json.encode(chunk)))
    finally:
        if inspect.isasyncgen(chunks):
            await chunks.aclose()


def _send_blocking(attempt: _native.Attempt, chunks: Iterable[object]) -> None:
    """Once the call is cancelled, the next chunk cannot be sent, and that ends the generator."""
    try:
        for chunk in chunks:
            attempt.send_chunk(_json.encode(chunk)).wait(None)
    finally:
        if isinstance(chunks, Generator):
            chunks.close()
