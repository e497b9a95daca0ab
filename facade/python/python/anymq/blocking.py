"""Publishing and calling without an event loop."""

from collections.abc import AsyncGenerator, Generator, Iterable
from os import PathLike
from typing import Any, Self, Unpack

from anymq import _native
from anymq._loop import block
from anymq._options import ConnectOptions, Duration, Headers, StartAt
from anymq.calls import Agent
from anymq.message import Message
from anymq.mq import Mq, connect


def connect_blocking(config: str | PathLike[str] | None = None, **options: Unpack[ConnectOptions]) -> "BlockingMq":
    """Does what `connect` does, for a program without an event loop."""
    return BlockingMq(block(connect(config, **options)))


class BlockingMq:
    """Each method does what that of `Mq` does, and blocks its thread meanwhile. Other threads run, and Ctrl-C works.

    `BlockingMq(mq)` shares an open connection, as a handler that runs on a thread needs.
    """

    def __init__(self, mq: Mq) -> None:
        if not isinstance(mq, Mq):
            raise TypeError(f"expected an anymq.Mq, not {type(mq).__name__}; to connect, use `connect_blocking`")
        self._mq = mq

    def publish(
        self, topic: str, message: object, *, to_group: str | None = None, timeout: Duration | None = None
    ) -> Message:
        return block(self._mq.publish(topic, message, to_group=to_group, timeout=timeout))

    def publish_all(
        self, topic: str, messages: Iterable[object], *, to_group: str | None = None, timeout: Duration | None = None
    ) -> list[Message]:
        return block(self._mq.publish_all(topic, messages, to_group=to_group, timeout=timeout))

    def invoke(
        self,
        topic: str | Agent,
        payload: object = None,
        *,
        model: Any = None,
        timeout: Duration | None = None,
        headers: Headers | None = None,
    ) -> Any:
        return block(self._mq.invoke(topic, payload, model=model, timeout=timeout, headers=headers))

    def stream(
        self,
        topic: str | Agent,
        payload: object = None,
        *,
        model: Any = None,
        timeout: Duration | None = None,
        total_timeout: Duration | None = None,
        headers: Headers | None = None,
    ) -> Generator[Any, None, None]:
        return _read(
            self._mq.stream(topic, payload, model=model, timeout=timeout, total_timeout=total_timeout, headers=headers)
        )

    def declare(self, topic: str, group: str, *, ordered: bool = False, start_at: StartAt = "latest") -> None:
        block(self._mq.declare(topic, group, ordered=ordered, start_at=start_at))

    def status(self, topic: str, group: str) -> _native.GroupStatus:
        return block(self._mq.status(topic, group))

    def health(self) -> None:
        block(self._mq.health())

    def close(self, *, timeout: Duration | None = None) -> None:
        block(self._mq.close(timeout=timeout))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _read(chunks: AsyncGenerator[Any, None]) -> Generator[Any, None, None]:
    try:
        while True:
            yield block(chunks.asend(None))
    except StopAsyncIteration:
        pass
    finally:
        block(chunks.aclose())
