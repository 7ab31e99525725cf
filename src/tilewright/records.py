"""Stored JSON data as dataclasses."""

from dataclasses import fields, is_dataclass
from typing import TypeVar

import msgspec

T = TypeVar("T")


def convert(data: object, kind: type[T]) -> T:
    """As `msgspec.convert`, but a field that a dataclass lacks is an error: it may change the meaning."""
    value = msgspec.convert(data, kind)
    _require_known(data, value)
    return value


def _require_known(data: object, value: object) -> None:
    if isinstance(data, dict) and is_dataclass(value):
        if unknown := data.keys() - {field.name for field in fields(value)}:
            raise msgspec.ValidationError(f"{type(value).__name__} has no field `{min(unknown)}`")
        for name, item in data.items():
            _require_known(item, getattr(value, name))
    elif isinstance(data, dict) and isinstance(value, dict):
        for name, item in data.items():
            _require_known(item, value[name])
    elif isinstance(data, list | tuple) and isinstance(value, list | tuple):
        for item, converted in zip(data, value, strict=True):
            _require_known(item, converted)
