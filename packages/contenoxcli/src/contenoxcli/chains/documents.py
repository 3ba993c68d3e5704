"""Parses a JSON chain file, and holds the limits shared with YAML. Bad input raises ValueError."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

MAX_NESTING = 32
TOO_DEEP = f"nested more than {MAX_NESTING} deep"


def refuse_repeats(keys: Iterable[str], place: str = "") -> None:
    """Both parsers would silently keep only the last value of a repeated key."""
    for key, count in Counter(keys).items():
        if count > 1:
            raise ValueError(f"{place}the field {key!r} is given twice; keep one")


def parse_json(text: str) -> Any:
    try:
        document = json.loads(text, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}"
        ) from error
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    _refuse_depth(document, 1)
    return document


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    refuse_repeats((key for key, _ in pairs), f"in {fields['id']!r}: " if "id" in fields else "")
    return fields


def _refuse_depth(value: Any, depth: int) -> None:
    if isinstance(value, dict | list):
        if depth > MAX_NESTING:
            raise ValueError(TOO_DEEP)
        for item in value.values() if isinstance(value, dict) else value:
            _refuse_depth(item, depth + 1)
