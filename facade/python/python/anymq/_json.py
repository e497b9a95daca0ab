"""Payloads as JSON. pydantic is imported only for a program that names a model."""

import dataclasses
import functools
import json
import reprlib
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from anymq.errors import DecodeError

Decoder = Callable[[str | bytes], Any]

_MAX_REASONS = 5


def is_one_value(iterable: object) -> bool:
    """Whether it is one payload, though it can be iterated over."""
    return isinstance(iterable, str | bytes | Mapping) or hasattr(iterable, "model_dump")


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump") and not isinstance(value, type):
        return value.model_dump(mode="json", by_alias=True, round_trip=True)
    if hasattr(value, "__pydantic_serializer__") and not isinstance(value, type):  # One of pydantic's dataclasses
        return value.__pydantic_serializer__.to_python(value, mode="json", by_alias=True, round_trip=True)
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


def decoder(model: Any) -> Decoder:
    """Reads JSON as any type that pydantic can validate, or as plain values if `model` is None."""
    if model is None:
        return _decode_plain
    if isinstance(model, str) or not isinstance(model, Hashable):
        raise TypeError(f"a model must be a class or a type, not {reprlib.repr(model)}")
    return _validating_decoder(model)


@functools.lru_cache(maxsize=256)
def _validating_decoder(model: Any) -> Decoder:
    import pydantic

    adapter = pydantic.TypeAdapter(model)

    def decode(text: str | bytes) -> Any:
        try:
            return adapter.validate_json(text)
        except pydantic.ValidationError as error:
            faults = error.errors()[:_MAX_REASONS]
            reasons = "; ".join(": ".join([*map(str, fault["loc"]), fault["msg"]]) for fault in faults)
            raise DecodeError(f"the payload is no valid {error.title}: {reasons}") from error

    return decode
