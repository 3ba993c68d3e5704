"""Which handler serves which method, and the typing of what goes in and out."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, overload

from pydantic_core import ValidationError

from libacp.errors import InvalidMessage, RpcError
from libacp.wire.codec import decode, invalid, validator
from libacp.wire.method import Notification, Request
from libacp.wire.model import LENIENT, Model
from libacp.wire.serving import INVALID_PARAMS, method_not_found

P = TypeVar("P")
R = TypeVar("R")
Handler = Callable[[Any], Awaitable[Any]]
Fallback = Callable[[str, Any], Awaitable[Any]]


class Routes:
    """Handlers by method. One registered by a constant is typed; by a name, it gets plain JSON."""

    def __init__(self) -> None:
        self._requests: dict[str, Handler] = {}
        self._notifications: dict[str, Handler] = {}
        self._other_request: Fallback = _refuse
        self._other_notification: Fallback = _ignore

    @overload
    def on_request(self, method: Request[P, R], handler: Callable[[P], Awaitable[R]]) -> None: ...
    @overload
    def on_request(self, method: str, handler: Handler) -> None: ...
    def on_request(self, method: Request[Any, Any] | str, handler: Handler) -> None:
        """Serve a method. The handler returns the result, or raises `RpcError`."""
        if isinstance(method, str):
            _add(self._requests, method, handler)
        else:
            _add(self._requests, method.name, typed_request(method, handler))

    @overload
    def on_notification(
        self, method: Notification[P], handler: Callable[[P], Awaitable[None]]
    ) -> None: ...
    @overload
    def on_notification(self, method: str, handler: Handler) -> None: ...
    def on_notification(self, method: Notification[Any] | str, handler: Handler) -> None:
        """Receive a method. Nothing else is handled until the handler returns."""
        if isinstance(method, str):
            _add(self._notifications, method, handler)
        else:
            _add(self._notifications, method.name, _typed_notification(method, handler))

    def on_other_request(self, handler: Fallback) -> None:
        """Serve every request that has no handler, given its method and params."""
        self._other_request = handler

    def on_other_notification(self, handler: Fallback) -> None:
        """Receive every notification that has no handler, given its method and params."""
        self._other_notification = handler


def checked(kind: Any, value: Any) -> Any:
    """What is to be sent as `kind`: a model as it is, and plain JSON only if it is valid."""
    if isinstance(value, Model) and isinstance(kind, type):
        if not isinstance(value, kind):
            raise InvalidMessage(f"expected {kind.__name__}, not {type(value).__name__}")
        return value
    return decode(kind, {} if value is None else value, strict=True)


def _add(table: dict[str, Handler], name: str, handler: Handler) -> None:
    if name in table:
        raise ValueError(f"{name} has a handler already")
    table[name] = handler


def typed_request(method: Request[Any, Any], handler: Handler) -> Handler:
    async def handle(params: Any) -> Any:
        try:
            request = decode(method.params, {} if params is None else params)
        except InvalidMessage as error:
            raise RpcError(INVALID_PARAMS, "Invalid params", {"details": str(error)}) from error
        return checked(method.result, await handler(request))

    return handle


class UnreadableParams(InvalidMessage):
    """The peer's notification was not of its type, so its handler never ran."""


def _typed_notification(method: Notification[Any], handler: Handler) -> Handler:
    # This runs for every chunk of a reply, so it spares itself the calls that it can.
    validate: Callable[..., Any] | None = None

    def handle(params: Any) -> Awaitable[Any]:
        nonlocal validate
        if validate is None:
            validate = validator(method.params)
        try:
            notification = validate(params, context=LENIENT)
        except ValidationError as error:
            raise UnreadableParams(invalid(error)) from error
        return handler(notification)

    return handle


async def _refuse(method: str, params: Any) -> Any:
    raise method_not_found(method)


async def _ignore(method: str, params: Any) -> None:
    pass
