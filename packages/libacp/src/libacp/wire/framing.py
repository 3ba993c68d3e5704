"""From bytes to JSON values and back, with no I/O."""

import re
from functools import lru_cache
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json

from libacp.errors import InvalidMessage
from libacp.wire.model import Model

# Fixed by pydantic-core's parser.
MAX_NESTING = 200

# What launchers and terminals glue to a message.
_CLUTTER = r"""(?x)(?:
        \x1b [\]PX^_] [^\x07\x1b]*+ (?: \x07 | \x1b\\ )  # a title, or another string command
      | \x1b \[ [0-?]*+ [ -/]*+ [@-~]                    # a colour, or another control sequence
      | \x1b [ -/]*+ [0-z]                               # a short escape
      | [\x00-\x20\ufeff]
    )*+"""
# An escaped backslash and a whole pair match too, so that neither is taken for a lone half.
_SURROGATE = r"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f][0-9a-f]{2})"


class Framer:
    """Cuts a byte stream into lines. Each byte is looked at once."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._partial = bytearray()
        self.overflowed = False

    def feed(self, data: bytes) -> list[bytes]:
        """The lines that `data` completes. At one that is too long, sets `overflowed` and stops."""
        may_overflow = len(self._partial) + len(data) > self._max_bytes
        lines = data.split(b"\n") if b"\n" in data else [data]
        rest = lines.pop()
        if lines and self._partial:
            self._partial += lines[0]
            lines[0] = self.take_partial()
        self._partial += rest
        if may_overflow:
            for index, length in enumerate([*map(len, lines), len(self._partial)]):
                if length > self._max_bytes:
                    self.overflowed = True
                    self._partial.clear()
                    return lines[:index]
        return lines

    def take_partial(self) -> bytes:
        """The line that has no end yet."""
        line = bytes(self._partial)
        self._partial.clear()
        return line


def parse(line: bytes) -> Any:
    """The JSON value on a line, or `InvalidMessage`."""
    try:
        return from_json(line, cache_strings="keys")
    except ValueError:
        pass
    try:
        return from_json(_mend(line))
    except ValueError as error:
        if "recursion limit" in str(error):
            raise InvalidMessage(f"it nests deeper than the limit of {MAX_NESTING}") from error
        raise InvalidMessage("it is not JSON") from error


def _mend(line: bytes) -> str:
    """Drop the clutter around a message, and replace each character that cannot be."""
    text, clutter = line.decode("utf-8", "replace"), re.compile(_CLUTTER)
    text = text[clutter.match(text).end() :]  # type: ignore[union-attr]
    # JSON cannot hold an escape character, so the message ends before the first.
    end = text.partition("\x1b")[0].rfind("}") + 1
    if clutter.fullmatch(text, end):
        text = text[:end]
    return re.sub(_SURROGATE, lambda match: "\ufffd" if match[1] else match[0], text)


def dump(value: Any) -> bytes:
    """A model or a plain value as JSON."""
    try:
        if isinstance(value, Model):
            return value.__pydantic_serializer__.to_json(value, exclude_unset=True)
        return to_json(value, inf_nan_mode="null")
    except (PydanticSerializationError, ValueError) as error:
        raise InvalidMessage(f"cannot be written as JSON: {error}") from error


def request_frame(request_id: int, method: str, params: Any) -> bytes:
    return b'{"jsonrpc":"2.0","id":%d,"method":%b%b}\n' % (
        request_id,
        dump(method),
        _params(params),
    )


def notification_frame(method: str, params: Any) -> bytes:
    return b"%b%b}\n" % (_notification_start(method), _params(params))


@lru_cache(64)
def _notification_start(method: str) -> bytes:
    return b'{"jsonrpc":"2.0","method":' + dump(method)


def result_frame(request_id: Any, result: Any) -> bytes:
    return b'{"jsonrpc":"2.0","id":%b,"result":%b}\n' % (dump(request_id), dump(result))


def error_frame(request_id: Any, code: int, message: str, data: Any = None) -> bytes:
    error = {"code": code, "message": message.encode(errors="replace").decode()}
    if data is not None:
        error["data"] = data
    return b'{"jsonrpc":"2.0","id":%b,"error":%b}\n' % (dump(request_id), dump(error))


def _params(params: Any) -> bytes:
    return b"" if params is None else b',"params":' + dump(params)
