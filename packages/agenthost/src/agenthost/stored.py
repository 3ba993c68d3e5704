"""Reads the JSON that we stored earlier back into the dataclasses that it was written from."""

from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

T = TypeVar("T")

_adapter_for = cache(TypeAdapter[Any])


def parse_stored(kind: type[T], data: object) -> T:
    """Build a `kind` from parsed JSON. Raises `ValueError` if the data has another shape."""
    value: T = _adapter_for(kind).validate_python(data)  # type: ignore[arg-type]
    return value
