"""What anymq raises, and what a handler can raise to decide its message's fate."""

import builtins
from datetime import timedelta


class Error(Exception):
    """An error from any part of anymq. Its text names the cause and what to change."""

    code: int = -1
    """The handler's own code for a failed call, else one that anymq shares with openJiuwen."""
    is_temporary: bool = False
    """Whether the same operation may succeed later."""
    may_be_stored: bool = False
    """For a failed publish: whether the broker may have the message all the same."""
    operation: str | None = None
    """What failed, such as `publish` or `subscribe`."""
    topic: str | None = None
    """The topic of that operation."""
    broker_code: int | None = None
    """The number in the broker's own refusal, if it gave one."""


class ConfigError(Error):
    """The configuration, or an option given in code, is wrong."""


class InvalidNameError(Error, ValueError):
    """A topic or group name breaks the naming rules."""


class InvalidMessageError(Error, ValueError):
    """A property of the message is out of range or contradicts another."""


class TooLargeError(Error, ValueError):
    """The payload or the headers exceed a limit."""


class RejectedError(Error):
    """A Rust program's middleware refused the message. Nothing was sent."""


class UnsupportedError(Error):
    """The backend lacks the feature."""


class ConflictError(Error):
    """The group or topic exists with other settings."""


class AlreadySubscribedError(Error):
    """This connection has a subscription to that topic and group already."""


class NotFoundError(Error):
    """The topic, group or message does not exist."""


class UnavailableError(Error):
    """The broker cannot be reached, or cannot serve for now."""


class AuthError(Error):
    """The broker refused the credentials or the operation, or its certificate is not trusted."""


class TimeoutError(Error, builtins.TimeoutError):
    """The deadline passed. Whether the operation took effect is unknown."""


class QueueFullError(Error):
    """A group had no room for the message until the deadline. Nothing was stored."""


class OverloadedError(Error):
    """A limit on calls in flight or on buffered chunks was reached."""


class ClosedError(Error):
    """The connection or the subscription is closed, or was made before the process forked."""


class DecodeError(Error, ValueError):
    """A payload does not have the form that was asked for. In a handler, this makes a dead letter at once."""


class RemoteError(Error):
    """The handler of a call failed. The text and the `code` are the handler's."""


class IncompleteError(Error):
    """A stream lost chunks on the way."""


class BackendError(Error):
    """The broker refused for another reason, and asking again will not help."""


class InternalError(Error):
    """A bug in anymq, such as a panic. Only that one operation has failed."""


def _of_kind(
    kind: str,
    text: str,
    code: int,
    is_temporary: bool,
    may_be_stored: bool,
    place: tuple[str | None, str | None, int | None],
) -> Error:
    """The native module makes its exceptions with this."""
    error: Error = globals().get(f"{kind}Error", Error)(text)
    error.code, error.is_temporary, error.may_be_stored = code, is_temporary, may_be_stored
    error.operation, error.topic, error.broker_code = place
    return error


class HandlerError(Exception):
    """A handler's expected failure. As with any exception the message is retried, but no traceback is logged.

    `code` reaches the caller or the dead letter. `retry_after` takes the place of the policy's next backoff.
    """

    def __init__(self, text: str, *, code: int = 0, retry_after: float | timedelta | None = None) -> None:
        super().__init__(text)
        self.code = code
        self.retry_after = retry_after


class PermanentError(HandlerError):
    """A failure that no attempt will overcome: the message becomes a dead letter at once."""


class ReleaseError(HandlerError):
    """Stops the subscription and gives the message back to its group, without counting a failure."""
