"""The peer's requests: each runs in a task of its own, and is answered exactly once."""

import logging
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

import anyio
from anyio.lowlevel import checkpoint_if_cancelled

from libacp.errors import AcpError, RpcError
from libacp.masking import log_masker
from libacp.wire.framing import error_frame, result_frame

CANCEL_REQUEST = "$/cancel_request"

# The codes that JSON-RPC itself gives, and the one for a cancelled request.
PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
REQUEST_CANCELLED = -32800

log = logging.getLogger("libacp")
_current: ContextVar["IncomingRequest"] = ContextVar("libacp.current_request")


class IncomingRequest:
    """A request that is being served."""

    def __init__(self, request_id: Any, method: str) -> None:
        self.id = request_id
        self.method = method
        self._scope = anyio.CancelScope()
        self._pass_on_cancel: Callable[[dict[str, Any]], None] | None = None
        self._followers: list[Callable[[], Awaitable[object]]] = []

    def after_response(self, follower: Callable[[], Awaitable[object]]) -> None:
        """Run `follower` once the result is sent: for messages that depend on it."""
        self._followers.append(follower)

    def cancel(self) -> None:
        """Cancel the handler, and answer with the code for a cancelled request."""
        self._scope.cancel()


class Running(dict[IncomingRequest, anyio.Event]):
    """The requests in flight, each with the event that is set when it is done."""

    async def cancel_by_id(self, params: Any) -> None:
        """Handle `$/cancel_request`. The ids `1`, `"1"` and `true` are all different."""
        if isinstance(params, dict) and "requestId" in params:
            wanted = params["requestId"]
            for request in self:
                if type(request.id) is type(wanted) and request.id == wanted:
                    if request._pass_on_cancel:
                        request._pass_on_cancel(params)
                    else:
                        request.cancel()

    async def finish(self, seconds: float, seconds_once_cancelled: float) -> None:
        await self._wait(seconds)
        for request in self:
            request.cancel()
        await self._wait(seconds_once_cancelled)

    async def _wait(self, seconds: float) -> None:
        with anyio.move_on_after(seconds):
            for done in list(self.values()):
                await done.wait()


def current_request() -> IncomingRequest:
    """The request that the calling handler serves."""
    try:
        return _current.get()
    except LookupError:
        raise AcpError("current_request() was called outside a request handler") from None


def method_not_found(method: str) -> RpcError:
    return RpcError(METHOD_NOT_FOUND, "Method not found", {"method": method})


async def answer(
    request: IncomingRequest, handle: Callable[[], Awaitable[Any]], post: Callable[[bytes], None]
) -> None:
    """Run a handler and post its answer, with no wait between the two."""
    _current.set(request)
    answered = False
    try:
        with request._scope:
            post(result_frame(request.id, await handle()))
            answered = True
    except Exception as error:
        _post_error(request, error, post)
        return
    except anyio.get_cancelled_exc_class() as error:
        await absorb_stray_cancellation(f"the handler of {request.method}", error)
    if not answered:
        post(error_frame(request.id, REQUEST_CANCELLED, "Request cancelled"))
        return
    for follower in request._followers:
        try:
            await follower()
        except Exception as error:
            log_failure(f"what follows {request.method}", error)
        except anyio.get_cancelled_exc_class() as error:
            await absorb_stray_cancellation(f"what follows {request.method}", error)


async def absorb_stray_cancellation(what: str, error: BaseException) -> None:
    """On asyncio, awaiting a cancelled future raises too. That must not end the connection."""
    await checkpoint_if_cancelled()
    log.info("%s was cancelled: %r", what, error)


def _post_error(request: IncomingRequest, error: Exception, post: Callable[[bytes], None]) -> None:
    if isinstance(error, RpcError):
        try:
            post(error_frame(request.id, error.code, error.message, error.data))
            return
        except AcpError as unsendable:
            error = unsendable
    log_failure(f"the handler of {request.method}", error)
    post(error_frame(request.id, INTERNAL_ERROR, "Internal error", {"details": _describe(error)}))


def log_failure(what: str, error: Exception) -> None:
    """A bug deserves its traceback. An error of ours, such as a closed connection, does not."""
    if isinstance(error, AcpError):
        log.info("%s failed: %s", what, _describe(error))
    else:
        log.error("%s failed: %s", what, _describe(error), exc_info=error)


def _describe(error: Exception) -> str:
    return log_masker(2000)(f"{type(error).__name__}: {error}").encode(errors="replace").decode()
