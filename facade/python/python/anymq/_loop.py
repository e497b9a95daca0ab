"""Running the native module's operations: on the caller's event loop, or by blocking its thread."""

import asyncio
import contextvars
import threading
import weakref
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from anymq import _native

T = TypeVar("T")

current_attempt: contextvars.ContextVar[_native.Attempt | None] = contextvars.ContextVar("anymq", default=None)
"""That of the handler which runs in this context. The engine needs it to keep a handler from waiting for itself."""

# Only its loop holds a mailbox, so the mailbox closes when the loop does.
_mailboxes: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, weakref.ref[_native.Mailbox]]
_mailboxes = weakref.WeakKeyDictionary()


class _Thread(threading.local):
    is_blocking = False


_thread = _Thread()


def deliver(mailbox: _native.Mailbox) -> None:
    for callback, value in mailbox.take():
        callback(value)


def mailbox_of(loop: asyncio.AbstractEventLoop) -> _native.Mailbox:
    known = _mailboxes.get(loop)
    mailbox = known() if known else None
    if mailbox is None:
        mailbox = _native.Mailbox()
        # In an empty context, or the loop would keep the first caller's variables alive.
        contextvars.Context().run(loop.add_reader, mailbox.fileno(), deliver, mailbox)
        _mailboxes[loop] = weakref.ref(mailbox)
    return mailbox


def close_mailboxes() -> None:
    """Tells the engine that no handler will run any more."""
    for known in list(_mailboxes.values()):
        if mailbox := known():
            mailbox.close()


def handler_context() -> _native.Context | None:
    attempt = current_attempt.get()
    return attempt.context() if attempt else None


async def run(operation: _native.Operation[T]) -> T:
    """Cancelling this cancels the operation."""
    if _thread.is_blocking:
        return operation.wait(handler_context())
    loop = asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()

    def settle(outcome: T | Exception) -> None:
        if future.done():
            return
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)

    running = operation.start(mailbox_of(loop), settle, handler_context())
    try:
        return await future
    except asyncio.CancelledError:
        running.cancel()
        raise


@contextmanager
def _blocking() -> Iterator[None]:
    was_blocking, _thread.is_blocking = _thread.is_blocking, True
    try:
        yield
    finally:
        _thread.is_blocking = was_blocking


def block(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that awaits nothing but `run`, which then blocks. So it ends in one step, and needs no loop."""
    with _blocking():
        try:
            coroutine.send(None)
        except StopIteration as end:
            result: T = end.value
            return result
    raise RuntimeError("a blocking call has waited for an event loop")
