"""Payloads as JSON. pydantic is imported only for a program that names a model."""

import dataclasses
import functools
import json
import reprlib
from collections.abc import Callable
from typing import Any

from anymq.errors import DecodeError

Decoder = Callable[[str | bytes], Any]

_MAX_REASONS = 5


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump") and not isinstance(value, type):
        return value.model_dump(mode="json", by_alias=True)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise TypeError(f"{type(value).__name__} has no JSON form; convert it, or put it in a pydantic model")


_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain)


def encode(value: object) -> bytes:
    # A lone surrogate has no UTF-8, and its escape in Python is its escape in JSON too.
    return _ENCODER.encode(value).encode("utf-8", "backslashreplace")


def _decode_plain(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DecodeError(f"the payload is not JSON: {error}") from error


@functools.lru_cache(maxsize=256)
def decoder(model: Any) -> Decoder:
    """Reads JSON as any type that pydantic can validate, or as plain values if `model` is None."""
    if model is None:
        return _decode_plain
    import pydantic

    if isinstance(model, str | pydantic.BaseModel):
        raise TypeError(f"a model must be a class or a type, not {reprlib.repr(model)}")
    adapter = pydantic.TypeAdapter(model)

    def decode(text: str | bytes) -> Any:
        try:
            return adapter.validate_json(text)
        except pydantic.ValidationError as error:
            faults = error.errors()[:_MAX_REASONS]
            reasons = "; ".join(": ".join([*map(str, fault["loc"]), fault["msg"]]) for fault in faults)
            raise DecodeError(f"the payload is no valid {error.title}: {reasons}") from error

    return decode
