"""Our requests that await an answer. Each ends exactly once."""

from typing import Any

import anyio

from libacp.errors import AcpError, InvalidMessage, ProtocolViolation, RpcError
from libacp.wire.framing import parse
from libacp.wire.noise import glued_message, salvage_id


class Call:
    """An urgent call comes from code that holds up the input, so its answer cannot queue."""

    __slots__ = ("_error", "_result", "done", "id", "method", "urgent")

    def __init__(self, request_id: int, method: str, urgent: bool) -> None:
        self.id = request_id
        self.method = method
        self.urgent = urgent
        self.done = anyio.Event()
        self._result: Any = None
        self._error: AcpError | None = None

    def answer(self, response: dict[str, Any]) -> None:
        match response.get("error"):
            case None:
                self._result = response.get("result")
                self.done.set()
            case {"code": int(code)} as error:
                self.fail(RpcError(code, str(error.get("message", "Error")), error.get("data")))
            case error:
                problem = f"the error in answer to {self.method} has no code: {error!r:.500}"
                self.fail(ProtocolViolation(problem))

    def fail(self, error: AcpError) -> None:
        if not self.done.is_set():
            self._error = error
            self.done.set()

    def result(self) -> Any:
        if self._error is not None:
            raise self._error
        return self._result


class Calls:
    def __init__(self) -> None:
        self._last_id = 0
        self._open: dict[int, Call] = {}
        self.urgent = 0

    @staticmethod
    def is_response(message: Any) -> bool:
        """Whether a message answers a request. JavaScript drops a `result` that is undefined."""
        if type(message) is not dict:
            return False
        if "method" in message:
            # A peer with one struct for all messages leaves the method empty, or echoes ours.
            outcome = message.get("result"), message.get("error")
            blank = not message["method"] and ("result" in message or "error" in message)
            return "id" in message and (blank or outcome != (None, None))
        has_outcome = "result" in message or "error" in message
        return ("jsonrpc" in message) + ("id" in message) + has_outcome >= 2

    def open(self, method: str, urgent: bool) -> Call:
        self._last_id += 1
        self.urgent += urgent
        call = self._open[self._last_id] = Call(self._last_id, method, urgent)
        return call

    def close(self, call: Call) -> None:
        if self._open.pop(call.id, None):
            self.urgent -= call.urgent

    def get(self, request_id: Any) -> Call | None:
        """The call that still waits under an id. `true` and `1.0` are not the id 1."""
        call = self._open.get(request_id) if type(request_id) is int else None
        return None if call is None or call.done.is_set() else call

    def was_sent(self, request_id: Any) -> bool:
        return type(request_id) is int and 0 < request_id <= self._last_id

    def resolve(self, response: dict[str, Any]) -> Call | None:
        if call := self.get(response.get("id")):
            call.answer(response)
        return call

    def resolve_unreadable(
        self, line: bytes, why: InvalidMessage, *, only_urgent: bool = False
    ) -> Call | None:
        """End the call that a line was meant to answer, which would otherwise wait for ever."""
        glued = glued_message(line)
        if self.is_response(glued):
            answered = glued.get("id")
        else:
            answered, is_request = salvage_id(line) or (None, False)
            answered, glued = None if is_request else answered, None
        call = self.get(answered)
        if call is None or (only_urgent and not call.urgent):
            return None
        if glued:
            call.answer(glued)
        else:
            call.fail(ProtocolViolation(f"cannot read the answer to {call.method}: {why}"))
        return call

    def take_urgent_answers(self, lines: list[bytes]) -> list[bytes]:
        """Resolve the urgent calls that `lines` answer, and return the other lines."""
        return [line for line in lines if b'"id"' not in line or not self._resolve_urgent(line)]

    def _resolve_urgent(self, line: bytes) -> bool:
        try:
            message = parse(line)
        except InvalidMessage as error:
            return self.resolve_unreadable(line, error, only_urgent=True) is not None
        call = self.get(message.get("id")) if self.is_response(message) else None
        if call is None or not call.urgent:
            return False
        call.answer(message)
        return True

    def fail_all(self, error: AcpError, *, only_urgent: bool = False) -> None:
        for call in self._open.values():
            if call.urgent or not only_urgent:
                call.fail(error)
