"""The message."""

from typing import Any, Self, TypeVar, Unpack, overload

from anymq import _json, _native
from anymq._options import Properties

T = TypeVar("T")


class Message(_native.Message):
    """Bytes plus properties. Every property survives a trip through every backend.

    `Message(b"...", key="A1025")` takes bytes or text. `Message(other, delay=60)` is a copy with other properties.
    """

    __slots__ = ()

    @classmethod
    def json(cls, value: object, **properties: Unpack[Properties]) -> Self:
        """A message with plain values, a dataclass or a pydantic model as JSON."""
        properties.setdefault("content_type", "application/json")
        return cls(_json.encode(value), **properties)

    @overload
    def decode_json(self) -> Any: ...
    @overload
    def decode_json(self, model: type[T]) -> T: ...
    def decode_json(self, model: Any = None) -> Any:
        """The payload as JSON, validated by pydantic if there is a `model`. It raises `DecodeError`."""
        return _json.decoder(model)(self.body)


def as_message(value: object) -> _native.Message:
    """Bytes and text travel as they are, and other payloads as JSON."""
    if isinstance(value, _native.Message):
        return value
    if isinstance(value, bytes | bytearray | memoryview | str):
        return _native.Message(value)
    if value is None or isinstance(value, int | float):
        raise TypeError(f"a bare {type(value).__name__} is no message; pass Message.json({value!r}), or bytes or str")
    return Message.json(value)
