"""What a script or a recording expects of a JSON value."""

from typing import Any

from mockpeer.frames import brief


def difference(pattern: Any, value: Any, place: str) -> str | None:
    """The first way in which `value` departs from `pattern`, if there is one.

    An object may have more members than its pattern, and a missing one counts as null.
    """
    parts: list[tuple[Any, Any, str]]
    match pattern, value:
        case {"$contains": str(text)}, _:
            found = isinstance(value, str) and text in value
            return None if found else f"{place} is {brief(value)}, without {brief(text)}"
        case dict(), dict():
            parts = [(want, value.get(key), f"{place}.{key}") for key, want in pattern.items()]
        case list(), list() if len(pattern) == len(value):
            parts = [(want, value[n], f"{place}[{n}]") for n, want in enumerate(pattern)]
        case _ if pattern == value and isinstance(pattern, bool) == isinstance(value, bool):
            return None
        case _:
            return f"{place} is {brief(value)}, expected {brief(pattern)}"
    return next(filter(None, (difference(*part) for part in parts)), None)
