"""A request that was sent, as its caller holds it."""

from collections.abc import Awaitable
from typing import Any, Generic, Protocol, TypeVar

import anyio

from libacp.errors import InvalidMessage, ProtocolViolation, RpcError
from libacp.wire.calls import Call, Calls
from libacp.wire.codec import decode
from libacp.wire.dispatcher import Dispatcher
from libacp.wire.framing import notification_frame
from libacp.wire.serving import CANCEL_REQUEST, REQUEST_CANCELLED

R = TypeVar("R")


class _Sender(Protocol):
    """What a pending request needs of its `Conn`."""

    _calls: Calls
    _dispatcher: Dispatcher
    _peer: str

    def _post(self, frame: bytes) -> None: ...
    def _wait_for_peer(self, event: anyio.Event) -> Awaitable[None]: ...


class Pending(Generic[R]):
    """Take its `result`, or `abandon` it: until then, nothing after its answer is handled."""

    __slots__ = ("_call", "_conn", "_kind")

    def __init__(self, conn: _Sender, call: Call, kind: Any) -> None:
        self._conn = conn
        self._call = call
        self._kind = kind

    @property
    def done(self) -> bool:
        """Whether the request has been answered, has failed or was abandoned."""
        return self._call.done.is_set()

    def wait(self) -> Awaitable[None]:
        """Wait until it is done. Cancelling the wait leaves the request as it is."""
        return self._conn._wait_for_peer(self._call.done)

    def result(self) -> R:
        """The result of a request that is done. Raises what failed it.

        Before the answer this raises `RuntimeError`, and the request stays as it is.
        """
        if not self.done:
            raise RuntimeError(
                f"result() was called before the answer to {self._call.method}; await wait() first"
            )
        self._release()
        value = self._call.result()
        try:
            result: R = decode(self._kind, {} if value is None else value) if self._kind else value
        except InvalidMessage as error:
            answered = f"{self._conn._peer} answered {self._call.method}"
            raise ProtocolViolation(f"{answered} with an invalid result ({error})") from error
        return result

    def abandon(self) -> None:
        """Tell the peer that the answer is no longer wanted, and fail the request as cancelled."""
        if not self.done:
            self._conn._post(notification_frame(CANCEL_REQUEST, {"requestId": self._call.id}))
            self._call.fail(RpcError(REQUEST_CANCELLED, "Request cancelled"))
        self._release()

    def _release(self) -> None:
        self._conn._calls.close(self._call)
        self._conn._dispatcher.ran(self._call)


async def outcome_of(pending: Pending[R]) -> R:
    """Wait for a request's result. A caller that is cancelled abandons the request."""
    try:
        await pending.wait()
    except BaseException:
        pending.abandon()
        raise
    return pending.result()
