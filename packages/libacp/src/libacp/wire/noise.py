"""Lines that are not messages: each is skipped, and no one is left waiting because of it."""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from libacp.errors import InvalidMessage
from libacp.masking import log_masker
from libacp.wire.framing import parse
from libacp.wire.serving import INVALID_REQUEST, PARSE_ERROR, log

_ENVELOPE_BYTES = 512
_HEAD = rb"[^{]*+\{[^{\[]*+"
_ID = rb'"id"\s*+:\s*+(0|-?[1-9]\d*+|"[ !#-\[\]-~]*+")\s*+[,}]'
_ENVELOPE_KEY = rb'"(jsonrpc|method|result|error)"\s*+:'


class Noise:
    """Reports what is skipped, and refuses it if it has an id, or always with `answer_all`."""

    def __init__(
        self, peer: str, answer_all: bool, refuse: Callable[[Any, int, str], Awaitable[None]]
    ) -> None:
        self._peer = peer
        self._answer_all = answer_all
        self._refuse = refuse
        self._reported: set[str] = set()

    async def unreadable(self, line: bytes, error: InvalidMessage) -> None:
        if line.strip():
            request_id, is_request = salvage_id(line) or (None, False)
            await self._skip(line, str(error), PARSE_ERROR, request_id if is_request else None)

    async def not_rpc(self, line: bytes, message: Any) -> None:
        meant_as_request = type(message) is dict and "jsonrpc" in message and "method" in message
        request_id = message.get("id") if meant_as_request else None
        await self._skip(line, "it is not JSON-RPC", INVALID_REQUEST, request_id)

    def invalid_params(self, method: str, error: InvalidMessage) -> None:
        if "params" not in self._reported:
            why = log_masker(1000)(str(error))
            self._report("params", f"skipped an invalid {method} from {self._peer}: {why}")

    def stray_answer(self, line: bytes) -> None:
        if "answer" not in self._reported:
            self._report("answer", f"{self._peer} answered no request of ours: {_excerpt(line)}")

    async def _skip(self, line: bytes, why: str, code: int, request_id: Any) -> None:
        kind = why if "limit" in why else "noise"
        if kind not in self._reported:
            self._report(kind, f"skipped a line from {self._peer}, as {why}: {_excerpt(line)}")
        if self._answer_all or request_id is not None:
            title = "Parse error" if code == PARSE_ERROR else "Invalid request"
            await self._refuse(request_id, code, f"{title}: {why}")

    def _report(self, kind: str, problem: str) -> None:
        """Warn of each kind of problem once: an agent that logs to stdout does so all day."""
        if kind not in self._reported:
            self._reported.add(kind)
            log.warning("%s", problem)


def salvage_id(line: bytes) -> tuple[int | str, bool] | None:
    """The id of an unreadable message, and whether it is a request.

    Only the members before the first nested value and after the last are the message's own.
    """
    head = re.match(_HEAD, line[:_ENVELOPE_BYTES])
    tail, closed, _ = line[-_ENVELOPE_BYTES:].rpartition(b"}")
    tail = tail[max(tail.rfind(b"}"), tail.rfind(b"]")) + 1 :]
    # A line that was cut short ends inside its params, whose members prove nothing.
    if b"{" in tail:
        tail = b""
    envelope = (head[0] if head else b"") + tail + closed
    found, keys = re.search(_ID, envelope), re.findall(_ENVELOPE_KEY, envelope)
    return (parse(found[1]), b"method" in keys) if found and keys else None


def glued_message(line: bytes) -> Any:
    """The message that ends an unreadable line, behind text that lacked a line end, or `None`."""
    if (start := line.rfind(b'{"jsonrpc"')) > 0:
        with suppress(InvalidMessage):
            return parse(line[start:])
    return None


def _excerpt(line: bytes) -> str:
    return repr(log_masker(160)(line.decode(errors="replace").strip()))
