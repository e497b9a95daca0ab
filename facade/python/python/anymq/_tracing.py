"""Spans and W3C trace context, for a program that has imported OpenTelemetry. The names are those of the Rust crate."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

from anymq import _native

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Span

# For each operation, the kind of its span and its `messaging.operation.type`.
_OPERATIONS = {
    "publish": ("PRODUCER", "send"),
    "call": ("CLIENT", "send"),
    "handle": ("CONSUMER", "process"),
    "serve": ("SERVER", "process"),
}


def _is_in_use() -> bool:
    return "opentelemetry.trace" in sys.modules


class Tracer:
    def __init__(self, backend: str) -> None:
        self._system = "rabbitmq" if backend == "amqp" else backend

    def sending(self, operation: str, topic: str) -> AbstractContextManager[dict[str, str]]:
        """A span around a publish or a call. It gives the headers that carry it."""
        return self._sending(operation, topic) if _is_in_use() else nullcontext({})

    def handling(
        self, operation: str, topic: str, source: _native.Delivery | _native.Request
    ) -> AbstractContextManager[object]:
        """The current span within a handler, whose parent is the sender's."""
        if not _is_in_use():
            return nullcontext()
        from opentelemetry import context, propagate, trace

        message = source.message
        headers = {name: value for name, value in message.headers.items() if isinstance(value, str)}
        span = self._start(operation, topic, propagate.extract(headers, context.Context()))
        span.set_attribute("messaging.message.id", message.message_id)
        return trace.use_span(span, end_on_exit=True)

    @contextmanager
    def _sending(self, operation: str, topic: str) -> Iterator[dict[str, str]]:
        from opentelemetry import propagate, trace

        # It never becomes the current span, since a stream stays open while its reader does other things.
        span = self._start(operation, topic, None)
        headers: dict[str, str] = {}
        propagate.inject(headers, trace.set_span_in_context(span))
        try:
            yield headers
        except Exception as error:
            span.set_attribute("error.type", type(error).__name__)
            span.set_status(trace.StatusCode.ERROR, str(error))
            raise
        finally:
            span.end()

    def _start(self, operation: str, topic: str, parent: "Context | None") -> "Span":
        from opentelemetry import trace

        kind, operation_type = _OPERATIONS[operation]
        attributes = {
            "messaging.system": self._system,
            "messaging.operation.name": operation,
            "messaging.operation.type": operation_type,
            "messaging.destination.name": topic,
        }
        tracer = trace.get_tracer("anymq", _native.VERSION)
        return tracer.start_span(f"{operation} {topic}", parent, trace.SpanKind[kind], attributes)
