"""Running the program's functions when the engine asks: each attempt is a task, and a plain function gets a thread."""

import asyncio
import contextvars
import inspect
import traceback
import typing
from collections.abc import Awaitable, Callable
from typing import Any

from anymq import _loop, _native
from anymq._process import logger, process
from anymq.errors import DecodeError, Error, HandlerError, PermanentError, ReleaseError, RemoteError

Work = Callable[[_native.Attempt, Any], Awaitable[bytes | None]]
"""Does one attempt at a native delivery or request, and gives its reply, if any."""


class Function:
    """A handler of the program's, whether it is `async` or not."""

    def __init__(self, function: Callable[[Any], Any], argument: str) -> None:
        if not callable(function):
            raise TypeError(f"a handler must be a function that takes a {argument}, not {type(function).__name__}")
        try:
            inspect.signature(function, follow_wrapped=False).bind(None)
        except TypeError as error:
            raise TypeError(f"a handler must take one argument, the {argument}: {error}") from None
        except ValueError:
            pass  # Some built-in functions have no signature.
        self._function = function
        self._is_async = any(
            inspect.iscoroutinefunction(target) or inspect.isasyncgenfunction(target)
            for target in (function, type(function).__call__)
        )

    def annotated_model(self) -> Any:
        """The pydantic model in the annotation of its argument, as in `Delivery[Order]`, if there is one."""
        try:
            argument, *_ = inspect.signature(self._function, eval_str=True).parameters.values()
        except (NameError, ValueError):  # A name may exist only for the type checker.
            return None
        return next((model for model in typing.get_args(argument.annotation) if hasattr(model, "model_validate")), None)

    async def call(self, argument: object) -> Any:
        result = self._function(argument) if self._is_async else await on_thread(self._function, argument)
        # A lambda that calls an `async def` has only made the coroutine.
        return await result if inspect.isawaitable(result) else result


async def on_thread(function: Callable[..., Any], *arguments: object) -> Any:
    variables = contextvars.copy_context()

    def call() -> Any:
        try:
            return variables.run(function, *arguments)
        except StopIteration as error:  # A future cannot hold it.
            raise RuntimeError("the handler raised StopIteration") from error

    return await asyncio.wrap_future(process.handler_threads.submit(call))


def failure_of(error: BaseException) -> _native.Failure:
    if isinstance(error, HandlerError):
        try:
            return _native.Failure(
                str(error),
                code=error.code,
                retry_after=error.retry_after,
                permanent=isinstance(error, PermanentError),
                release=isinstance(error, ReleaseError),
            )
        except (TypeError, ValueError, OverflowError) as fault:
            return _native.Failure(f"{error} (its `code` or `retry_after` cannot be used: {fault})")
    if isinstance(error, Error):
        code = error.code if isinstance(error, RemoteError) else 0
        return _native.Failure(str(error), code=code, permanent=isinstance(error, DecodeError))
    return _native.Failure("".join(traceback.format_exception_only(error)).strip())


class _Attempts:
    """The running attempts of one handler."""

    def __init__(self, work: Work, topic: str) -> None:
        self._work = work
        self._topic = topic
        self._variables = contextvars.copy_context()
        self._tasks: dict[int, asyncio.Task[None]] = {}

    def start(self, event: tuple[_native.Attempt, object]) -> None:
        attempt, subject = event
        task = asyncio.create_task(self._run(attempt, subject), context=self._variables.copy())
        self._tasks[attempt.number] = task
        task.add_done_callback(lambda _: self._end(attempt))

    def cancel(self, number: int) -> None:
        if task := self._tasks.get(number):
            task.cancel()

    async def _run(self, attempt: _native.Attempt, subject: object) -> None:
        _loop.current_attempt.set(attempt)
        try:
            attempt.succeed(await self._work(attempt, subject))
        except (Exception, asyncio.CancelledError) as error:
            # Neither tells alone: a handler may await a cancelled task, and before Python 3.13 a `TaskGroup` that has
            # failed leaves its task `cancelling`.
            if isinstance(error, asyncio.CancelledError) and self._tasks[attempt.number].cancelling():
                raise
            if not isinstance(error, HandlerError | Error):
                logger.warning("a handler of topic %r raised an exception", self._topic, exc_info=error)
            attempt.fail(failure_of(error))

    def _end(self, attempt: _native.Attempt) -> None:
        """An attempt has no outcome yet if its task was cancelled, as at the end of `asyncio.run`, or has exited."""
        del self._tasks[attempt.number]
        attempt.fail(_INTERRUPTED)


_INTERRUPTED = _native.Failure("the handler's task was cancelled, or the program is exiting", release=True)


def handler(work: Work, topic: str) -> _native.Handler:
    """Its attempts run on the present event loop, each with a copy of the present context variables."""
    attempts = _Attempts(work, topic)
    return _native.Handler(_loop.mailbox_of(asyncio.get_running_loop()), attempts.start, attempts.cancel)
