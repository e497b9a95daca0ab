"""Subscriptions, and what they deliver."""

import asyncio
import inspect
import weakref
from collections.abc import Callable, Coroutine
from functools import cached_property
from types import AsyncGeneratorType, GeneratorType
from typing import Any, Generic, Self, TypeVar

from anymq import _handlers, _json, _loop, _native
from anymq._service import Service
from anymq._tracing import Tracer
from anymq.errors import HandlerError, ReleaseError
from anymq.message import Message

T = TypeVar("T")


class Delivery(Generic[T]):
    """One attempt at one message."""

    def __init__(self, native: _native.Delivery, decode: _json.Decoder) -> None:
        self._native = native
        self._decode = decode

    @cached_property
    def message(self) -> Message:
        return Message(self._native.message)

    @cached_property
    def payload(self) -> T:
        """The subscription's `model`, or else the decoded JSON. For bytes or text, read the `message`."""
        payload: T = self._decode(self._native.message.body)
        return payload

    @property
    def attempt(self) -> int:
        """1 on the first attempt."""
        return self._native.attempt

    @property
    def topic(self) -> str:
        return self._native.topic

    @property
    def group(self) -> str | None:
        """None for a broadcast."""
        return self._native.group

    @property
    def is_lost(self) -> bool:
        """Whether the broker has taken the message back, so that another member may be handling it."""
        return self._native.is_lost

    def __repr__(self) -> str:
        return f"<Delivery of {self.message.message_id!r} on {self.topic!r}, attempt {self.attempt}>"


class PendingDelivery(Delivery[T]):
    """A delivery that the program settles. One that it lets go of unsettled comes again, and no failure is counted.

    `with delivery:` acks at the end of the block, or counts its exception as the failure and lets it pass on.
    """

    _holder: asyncio.Task[Any] | None = None
    """The task that is expected to settle it."""

    def ack(self) -> None:
        self._native.ack()

    def fail(self, error: BaseException | str) -> None:
        """Counts a failure, as a handler's exception does: the message is retried, and then becomes a dead letter."""
        self._native.fail(_handlers.failure_of(HandlerError(error) if isinstance(error, str) else error))

    def give_back(self) -> None:
        """Has the message come again, without counting a failure."""
        self._native.give_back()

    def __enter__(self) -> Self:
        self._holder = _current_task() or self._holder
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.ack()
        elif isinstance(error, Exception):
            self.fail(error)
        else:
            self.give_back()


class Subscription(Service):
    """A running subscription. It runs until it or its connection is closed."""

    _service: _native.Subscription

    def pause(self) -> None:
        """Starts no more attempts until `resume`. After 5 s the member leaves its messages to the others."""
        self._service.pause()

    def resume(self) -> None:
        self._service.resume()

    def stats(self) -> _native.SubscriptionStats:
        """What this member holds now, and what it has done. It does not ask the broker."""
        return self._service.stats()


class Deliveries(Subscription, Generic[T]):
    """A subscription that is read with `async for`. The loop ends when the subscription does."""

    def __init__(
        self,
        native: _native.Subscription,
        owner: set[Service],
        reader: _native.Reader[_native.Delivery],
        model: Any,
    ) -> None:
        super().__init__(native, owner)
        self._reader = reader
        self._model = model
        self._unsettled: weakref.WeakSet[PendingDelivery[T]] = weakref.WeakSet()

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Coroutine[Any, Any, PendingDelivery[T]]:
        # The task is noted here, since `asyncio.wait_for` may run the coroutine in another.
        return self._next(_current_task())

    async def _next(self, holder: asyncio.Task[Any] | None) -> PendingDelivery[T]:
        while native := await _loop.run(self._reader.next()):
            delivery: PendingDelivery[T] = PendingDelivery(native, _json.decoder(self._model))
            try:
                _validate(delivery, self._model)
            except Exception as error:
                delivery.fail(error)
                continue
            delivery._holder = holder
            self._unsettled.add(delivery)
            return delivery
        raise StopAsyncIteration

    def _before_drain(self) -> None:
        """The drain waits for every delivery to be settled. A task that closes, or has ended, will settle no more."""
        for delivery in list(self._unsettled):
            holder = delivery._holder
            if holder is None or holder.done() or holder is asyncio.current_task(holder.get_loop()):
                delivery.give_back()


def _current_task() -> asyncio.Task[Any] | None:
    try:
        return asyncio.current_task()
    except RuntimeError:  # This thread runs no loop.
        return None


def _validate(delivery: Delivery[Any], model: Any) -> None:
    if model is not None:
        _ = delivery.payload


_GENERATOR = "a subscription's handler cannot be a generator, whose body would never run; remove its `yield`"


def native_handler(
    function: Callable[[Delivery[Any]], object], model: Any, topic: str, tracer: Tracer
) -> _native.Handler:
    if inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function):
        raise TypeError(_GENERATOR)
    handler = _handlers.Function(function, "delivery")
    model = handler.annotated_model() if model is None else model
    decode = _json.decoder(model)

    async def work(_: _native.Attempt, native: _native.Delivery) -> None:
        delivery: Delivery[Any] = Delivery(native, decode)
        with tracer.handling("handle", topic, native):
            _validate(delivery, model)
            # A decorator can hide a generator from the check above.
            if isinstance(await handler.call(delivery), GeneratorType | AsyncGeneratorType):
                raise ReleaseError(_GENERATOR)

    return _handlers.handler(work, topic)
