"""Frames that are written and read beside `Conn`, so that they can hold anything."""

import json
import logging
from typing import Any

compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def brief(value: Any) -> str:
    text = compact(value)
    return text if len(text) <= 300 else text[:300] + "…"


def depth(value: Any) -> int:
    levels, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        level = [x for item in level for x in (item.values() if isinstance(item, dict) else item)]
        levels += 1
    return levels


def to_bytes(text: str) -> bytes:
    """Half a surrogate pair stays the JSON escape that it was written as."""
    return text.encode(errors="backslashreplace")


def tapped_answer(direction: str, line: bytes) -> dict[str, Any] | None:
    """The client's answer on a line that a tap saw, if it is one."""
    if direction == "sent":
        return None
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        return None
    is_answer = isinstance(message, dict) and "id" in message and "method" not in message
    return message if is_answer else None


def expect_unknown_answers() -> None:
    """`Conn` has not seen the requests that were sent raw, and would warn of their answers."""
    logging.getLogger("libacp").addFilter(lambda log: "no request of ours" not in log.getMessage())
