"""Every line of one connection as it was on the wire, with requests paired to their answers."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Any

from libacp.errors import InvalidMessage, LimitExceeded
from libacp.masking import log_masker, mask_secrets
from libacp.report.results import Role
from libacp.wire.framing import parse
from libacp.wire.limits import MIB, size

_MAX_FRAMES = 100_000
_MAX_BYTES = 128 * MIB
_SHOWN_CHARACTERS = 600


class Json:
    """A value of any shape. What is missing or of another type reads as nothing, not an error."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __getitem__(self, path: str) -> "Json":
        value = self.value
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return Json(value)

    def __contains__(self, key: str) -> bool:
        return isinstance(self.value, dict) and key in self.value

    def __iter__(self) -> Iterator["Json"]:
        return map(Json, self.value if isinstance(self.value, list) else ())

    def __bool__(self) -> bool:
        """True as a capability is: `{}` counts, and `false`, `null` and absence do not."""
        return self.value is not None and self.value is not False

    def __str__(self) -> str:
        return _clip(json.dumps(mask_secrets(self.value), ensure_ascii=False), 200)

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    @property
    def is_absolute_path(self) -> bool:
        """On any system, since the peer may run on another."""
        return self.text.startswith("/") or PureWindowsPath(self.text).is_absolute()


class Frame(Json):
    """One line. Its value is read leniently, so that a flaw in `line` breaks one rule, not all."""

    def __init__(self, index: int, line: bytes) -> None:
        try:
            super().__init__(parse(line))
        except InvalidMessage:
            super().__init__(None)
        self.index = index
        self.line = line
        self.method = self["method"].text

    def shown(self) -> str:
        """The start of the line, without secrets."""
        masked = mask_secrets(self.value)
        if masked == self.value:
            text = self.line[: 8 * _SHOWN_CHARACTERS].decode(errors="backslashreplace")
        else:
            text = json.dumps(masked, ensure_ascii=False)
        return _clip(text, _SHOWN_CHARACTERS)


@dataclass(eq=False)
class Exchange:
    """A request, and its answer once there is one. It is `overdue` if we gave up waiting."""

    request: Frame
    answer: Frame | None = None
    overdue: bool = False

    @property
    def result(self) -> Json:
        return Json(None) if self.answer is None else self.answer["result"]

    @property
    def error(self) -> Json:
        return Json(None) if self.answer is None else self.answer["error"]

    def open_at(self, frame: Frame) -> bool:
        """Whether `frame` came between the request and its answer."""
        unanswered = self.answer is None or frame.index < self.answer.index
        return self.request.index < frame.index and unanswered


class Traffic:
    """`record` is a connection's tap. `peer` is the role of the side that is graded."""

    def __init__(self, peer: Role) -> None:
        self.peer = peer
        self.sent: list[Frame] = []
        self.received: list[Frame] = []
        self.ours: list[Exchange] = []
        self.theirs: list[Exchange] = []
        self.strays: list[Frame] = []
        """The peer's answers that match no open request."""
        self.reused: list[Frame] = []
        """The peer's requests under an id that was still open."""
        self.lost: str | None = None
        """Why the connection ended, if a probe was relying on it."""
        self.past_limit = False
        """Whether a limit of ours ended it, which is no rule of the protocol."""
        self._open: dict[tuple[bool, str], Exchange] = {}
        self._bytes = 0

    def record(self, direction: str, line: bytes) -> None:
        sent = direction == "sent"
        self._bytes += len(line)
        if not sent and (len(self.received) >= _MAX_FRAMES or self._bytes > _MAX_BYTES):
            self.past_limit = True
            limit = f"{_MAX_FRAMES} frames or {size(_MAX_BYTES)}"
            raise LimitExceeded(f"the {self.peer} sent more than the limit of {limit}")
        frame = Frame(len(self.sent) + len(self.received), line)
        (self.sent if sent else self.received).append(frame)
        request_id = _id_key(frame["id"].value)
        if frame.method and "id" in frame:
            if not sent and (sent, request_id) in self._open:
                self.reused.append(frame)
            exchange = self._open[sent, request_id] = Exchange(frame)
            (self.ours if sent else self.theirs).append(exchange)
        elif is_answer(frame):
            if asked := self._open.pop((not sent, request_id), None):
                asked.answer = frame
            elif not sent:
                self.strays.append(frame)

    def calls(self, *prefixes: str) -> list[Frame]:
        """The peer's requests and notifications whose method starts with one of `prefixes`."""
        return [f for f in self.received if f.method and f.method.startswith(prefixes or "")]

    def asked(self, *methods: str) -> list[Exchange]:
        """Our requests of these methods."""
        return [exchange for exchange in self.ours if exchange.request.method in methods]

    def results(self, *methods: str) -> list[Frame]:
        """The peer's successful answers to these methods."""
        return [e.answer for e in self.asked(*methods) if e.answer and e.result]


def is_answer(frame: Frame) -> bool:
    has_outcome = "result" in frame or "error" in frame
    return "method" not in frame and ("jsonrpc" in frame) + ("id" in frame) + has_outcome >= 2


def _id_key(value: Any) -> str:
    """1 and 1.0 are the same JSON number, and "1" is not."""
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def _clip(text: str, width: int) -> str:
    text = log_masker(width + 1)(text)
    return text if len(text) <= width else text[:width] + "…"
