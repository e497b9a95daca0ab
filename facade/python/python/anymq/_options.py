"""The keyword arguments that the native module reads. One that is None counts as left out."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Literal, TypedDict

if TYPE_CHECKING:
    from anymq._native import RetryPolicy

Duration = float | timedelta
Headers = Mapping[str, str | bytes]
StartAt = Literal["earliest", "latest"]


class ConnectOptions(TypedDict, total=False):
    overrides: str | None
    backend: str | None
    prefix: str | None
    app_id: str | None


class Properties(TypedDict, total=False):
    message_id: str | None
    key: str | None
    tag: str | None
    content_type: str | None
    correlation_id: str | None
    reply_to: str | None
    app_id: str | None
    index_keys: Iterable[str] | None
    headers: Headers | None
    priority: int | None
    persistent: bool | None
    flag: int | None
    ttl: Duration | None
    delay: Duration | None
    delay_level: int | None
    timestamp_ms: int | None
    expires_at_ms: int | None
    deliver_at_ms: int | None


class JitterOptions(TypedDict, total=False):
    jitter: float | None


class BackoffOptions(JitterOptions, total=False):
    backoff: Duration | None
    max_backoff: Duration | None
    multiplier: float | None


class ScheduleOptions(JitterOptions, total=False):
    overtakable: bool | None


class ReadOptions(TypedDict, total=False):
    ordered: bool | None
    retry: "RetryPolicy | None"
    drain_timeout: Duration | None
    tags: Iterable[str] | None
    start_at: StartAt | None
    dead_letter_expired: bool | None
    prefetch: int | None
    limit: int | None
    rate_limit: tuple[int, Duration] | None


class SubscribeOptions(ReadOptions, total=False):
    concurrency: int | None
    handler_timeout: Duration | None
    crash_limit: int | None


class ServeOptions(TypedDict, total=False):
    concurrency: int | None
    idempotent: bool | None
    reply_to_inboxes_only: bool | None
    drain_timeout: Duration | None


class LetterFilters(TypedDict, total=False):
    ids: Iterable[str] | None
    error: str | None
    key: str | None
    since_ms: int | None
