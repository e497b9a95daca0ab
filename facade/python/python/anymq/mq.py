"""The connection."""

import asyncio
import signal
import sys
from collections.abc import AsyncGenerator, Callable, Iterable
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self, TypeVar, Unpack, overload

from anymq import _json, _loop, _native, calls, subscription
from anymq._options import (
    ConnectOptions,
    Duration,
    Headers,
    LetterFilters,
    ReadOptions,
    ServeOptions,
    StartAt,
    SubscribeOptions,
)
from anymq._process import process
from anymq._tracing import Tracer
from anymq.calls import Agent, InvokeHandler, Server, StreamHandler
from anymq.dead_letters import DeadLetters
from anymq.errors import Error
from anymq.message import Message, as_message
from anymq.subscription import Deliveries, Delivery, Subscription

T = TypeVar("T")


async def connect(config: str | PathLike[str] | None = None, **options: Unpack[ConnectOptions]) -> "Mq":
    """Connects to the backend that `config`, the path of an `mq.toml`, names. A broker that is down is an error.

    The `ANYMQ_` variables go over the file, and the options over those. `overrides` is TOML text.
    """
    process.start_logging()
    script = Path(sys.argv[0] if sys.argv else "").stem
    program = script if script[:1].isalnum() else "python"
    return Mq(await _loop.run(_native.connect(config, program, **options)))


async def wait_for_signal() -> None:
    """Waits for Ctrl-C or SIGTERM. Await it as the last thing in `async with mq`, whose end then drains."""
    loop, came = asyncio.get_running_loop(), asyncio.Event()

    def notice(*_: object) -> None:
        loop.call_soon_threadsafe(came.set)

    # `add_signal_handler` would replace the loop's handlers, and give no way to restore them.
    earlier = {number: signal.signal(number, notice) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        await came.wait()
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


class Mq:
    """A connection to a broker, from `connect`. It reconnects by itself, and any thread or event loop may use it."""

    def __init__(self, native: _native.Connection) -> None:
        self._native = native
        self._tracer = Tracer(native.backend)
        self._services = process.hold(native)

    @property
    def backend(self) -> str:
        return self._native.backend

    @property
    def prefix(self) -> str | None:
        """What is put, with a dot, in front of every topic's name."""
        return self._native.prefix

    async def publish(
        self, topic: str, message: object, *, to_group: str | None = None, timeout: Duration | None = None
    ) -> Message:
        """Returns once the broker has confirmed the message, and gives it as it was sent, with its id.

        Bytes and text travel as they are. A dict, a list, a dataclass or a pydantic model travels as JSON.
        """
        with self._tracer.sending("publish", topic) as trace:
            sending = self._native.publish(topic, _traced(message, trace), to_group=to_group, timeout=timeout)
            return Message(await _loop.run(sending))

    @overload
    async def publish_all(
        self,
        topic: str,
        messages: Iterable[object],
        *,
        to_group: str | None = None,
        timeout: Duration | None = None,
        return_exceptions: Literal[False] = False,
    ) -> list[Message]: ...
    @overload
    async def publish_all(
        self,
        topic: str,
        messages: Iterable[object],
        *,
        to_group: str | None = None,
        timeout: Duration | None = None,
        return_exceptions: Literal[True],
    ) -> list[Message | Error]: ...
    async def publish_all(
        self,
        topic: str,
        messages: Iterable[object],
        *,
        to_group: str | None = None,
        timeout: Duration | None = None,
        return_exceptions: bool = False,
    ) -> list[Any]:
        """Publishes many messages in order, without waiting for each.

        It raises the first error, though other messages may be stored. `return_exceptions` gives each outcome.
        """
        if _json.is_one_value(messages):
            raise TypeError(f"expected a list of messages, not {type(messages).__name__}; for one, use `publish`")
        with self._tracer.sending("publish", topic) as trace:
            traced = [_traced(message, trace) for message in messages]
            outcomes = await _loop.run(self._native.publish_all(topic, traced, to_group=to_group, timeout=timeout))
            for outcome in outcomes:
                if isinstance(outcome, Error) and not return_exceptions:
                    raise outcome
        return [outcome if isinstance(outcome, Error) else Message(outcome) for outcome in outcomes]

    @overload
    async def subscribe(
        self,
        topic: str,
        group: str,
        handler: Callable[[Delivery[T]], object],
        *,
        model: type[T] | None = None,
        **options: Unpack[SubscribeOptions],
    ) -> Subscription: ...
    @overload
    async def subscribe(
        self, topic: str, group: str, *, model: type[T], **options: Unpack[ReadOptions]
    ) -> Deliveries[T]: ...
    @overload
    async def subscribe(self, topic: str, group: str, **options: Unpack[ReadOptions]) -> Deliveries[Any]: ...
    async def subscribe(
        self, topic: str, group: str, handler: Any = None, *, model: Any = None, **options: Any
    ) -> Subscription:
        """Joins a durable group, and creates it if it is new. Each group gets every message; its members share them.

        A handler that returns acks its message. After an exception it is retried, and then dead-lettered.
        Without a handler, read the result with `async for`, and settle each delivery.

        A payload that is no valid `model` becomes a dead letter at once.
        """
        if not isinstance(group, str):
            raise TypeError(f"expected the name of a group, not {type(group).__name__}; without one, use `broadcast`")
        return await self._subscribe(topic, group, handler, model, options)

    @overload
    async def broadcast(
        self,
        topic: str,
        handler: Callable[[Delivery[T]], object],
        *,
        model: type[T] | None = None,
        **options: Unpack[SubscribeOptions],
    ) -> Subscription: ...
    @overload
    async def broadcast(self, topic: str, *, model: type[T], **options: Unpack[ReadOptions]) -> Deliveries[T]: ...
    @overload
    async def broadcast(self, topic: str, **options: Unpack[ReadOptions]) -> Deliveries[Any]: ...
    async def broadcast(self, topic: str, handler: Any = None, *, model: Any = None, **options: Any) -> Subscription:
        """Gets a copy of every message while connected: at most once, with one attempt and no dead letters."""
        return await self._subscribe(topic, None, handler, model, options)

    async def _subscribe(
        self, topic: str, group: str | None, handler: Any, model: Any, options: dict[str, Any]
    ) -> Subscription:
        if handler is not None:
            native_handler = subscription.native_handler(handler, model, topic, self._tracer)
            return Subscription(
                await _loop.run(self._native.subscribe(topic, group, native_handler, **options)), self._services
            )
        for name in ("concurrency", "handler_timeout"):
            if options.get(name) is not None:
                raise TypeError(f"`{name}` needs a handler; with `async for`, the reader sets the pace")
        _json.decoder(model)
        native, reader = await _loop.run(self._native.deliveries(topic, group, **options))
        return Deliveries(native, self._services, reader, model)

    async def serve(
        self,
        topic: str | Agent,
        *,
        invoke: InvokeHandler[T] | None = None,
        stream: StreamHandler[T] | None = None,
        model: type[T] | None = None,
        **options: Unpack[ServeOptions],
    ) -> Server:
        """Answers the calls on a topic: `invoke` returns one reply, and `stream` yields chunks. Both travel as JSON.

        An exception reaches the caller as a `RemoteError`. Calls are not retried.
        """
        if invoke is None and stream is None:
            raise TypeError("a server needs a handler; give it `invoke`, `stream` or both")
        target, name = calls.native_target(topic), calls.name_of(topic)
        on_invoke = None if invoke is None else calls.invoke_handler(invoke, model, name, self._tracer)
        on_stream = None if stream is None else calls.stream_handler(stream, model, name, self._tracer)
        return Server(await _loop.run(self._native.serve(target, on_invoke, on_stream, **options)), self._services)

    @overload
    async def invoke(
        self,
        topic: str | Agent,
        payload: object = None,
        *,
        timeout: Duration | None = None,
        headers: Headers | None = None,
    ) -> Any: ...
    @overload
    async def invoke(
        self,
        topic: str | Agent,
        payload: object = None,
        *,
        model: type[T],
        timeout: Duration | None = None,
        headers: Headers | None = None,
    ) -> T: ...
    async def invoke(
        self,
        topic: str | Agent,
        payload: object = None,
        *,
        model: Any = None,
        timeout: Duration | None = None,
        headers: Headers | None = None,
    ) -> Any:
        """Calls a server, and gives its reply. Cancelling this cancels the handler.

        The default timeout is `timeouts.call`, and zero is no limit.
        """
        target, decode = calls.native_target(topic), _json.decoder(model)
        with self._tracer.sending("call", calls.name_of(topic)) as trace:
            call = self._native.invoke(target, _json.encode(payload), timeout=timeout, headers=_joined(headers, trace))
            return decode(await _loop.run(call))

    @overload
    def stream(
        self,
        topic: str | Agent,
        payload: object = None,
        *,
        timeout: Duration | None = None,
        total_timeout: Duration | None = None,
        headers: Headers | None = None,
    ) -> AsyncGenerator[Any, None]: ...
    @overload
    def stream(
        self,
        topic: str | Agent,
        payload: object = None,
        *,
        model: type[T],
        timeout: Duration | None = None,
        total_timeout: Duration | None = None,
        headers: Headers | None = None,
    ) -> AsyncGenerator[T, None]: ...
    def stream(
        self,
        topic: str | Agent,
        payload: object = None,
        *,
        model: Any = None,
        timeout: Duration | None = None,
        total_timeout: Duration | None = None,
        headers: Headers | None = None,
    ) -> AsyncGenerator[Any, None]:
        """Calls a server, and yields its chunks in order. `timeout` is for each chunk.

        Leaving the loop, or cancelling its task, cancels the handler.
        """
        target, json, decode = calls.native_target(topic), _json.encode(payload), _json.decoder(model)

        def request(headers: Headers | None) -> _native.Operation[_native.Reader[str]]:
            return self._native.stream(target, json, timeout=timeout, total_timeout=total_timeout, headers=headers)

        async def read() -> AsyncGenerator[Any, None]:
            with self._tracer.sending("call", calls.name_of(topic)) as trace:
                reader = await _loop.run(request(_joined(headers, trace)))
                try:
                    while (chunk := await _loop.run(reader.next())) is not None:
                        yield decode(chunk)
                finally:
                    reader.close()

        # This one is never sent. It raises now for a wrong argument, which the generator would do only when it is read.
        request(headers)
        return read()

    async def declare(self, topic: str, group: str, *, ordered: bool = False, start_at: StartAt = "latest") -> None:
        """Prepares a durable group without consuming: it keeps all that is published from now on."""
        await _loop.run(self._native.declare(topic, group, ordered=ordered, start_at=start_at))

    async def status(self, topic: str, group: str) -> _native.GroupStatus:
        """How many messages wait for a group, and how many scheduled retries and dead letters it has."""
        return await _loop.run(self._native.status(topic, group))

    def dead_letters(self, topic: str, group: str, **filters: Unpack[LetterFilters]) -> DeadLetters:
        """A group's dead letters. The filters choose by `ids`, by text in the `error`, by `key` and by time."""
        return DeadLetters(self._native.dead_letters(topic, group, **filters))

    async def prune(self) -> list[str]:
        """Deletes the reply inboxes that crashed processes have left on the broker, and gives their names."""
        return await _loop.run(self._native.prune())

    async def health(self) -> None:
        """For a readiness probe: raises unless the broker answers, and every subscription and server is at work."""
        await _loop.run(self._native.health())

    async def close(self, *, timeout: Duration | None = None) -> None:
        """Drains every subscription and server, ends pending calls, and disconnects.

        The default timeout is `timeouts.shutdown`. In one of this connection's handlers, it returns at once.
        """
        closing = self._native.close(timeout=timeout)
        for service in list(self._services):
            service._before_drain()
        try:
            await _loop.run(closing)
        except Error:
            process.let_go(self._native)
            raise
        # After a handler's close, or one that was cancelled, the exit of the process still has to wait for the end.
        if _loop.handler_context() is None:
            process.let_go(self._native)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _traced(value: object, trace: dict[str, str]) -> _native.Message:
    message = as_message(value)
    return _native.Message(message, headers=trace) if trace else message


def _joined(headers: Headers | None, trace: dict[str, str]) -> Headers | None:
    return {**(headers or {}), **trace} if trace else headers
