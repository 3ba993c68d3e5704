"""Reads messages that are kept as plain JSON. A value of the wrong type reads as empty."""

from typing import Any, TypeVar

from libacp import InvalidMessage, RpcError, decode
from libacp import schema as s

T = TypeVar("T")

_SESSION_MEMBERS = (
    *("sessionId", "cwd", "additionalDirectories", "mcpServers"),
    *("prompt", "modeId", "configId", "value"),
)


def members(value: Any) -> dict[str, Any]:
    return value if type(value) is dict else {}


def items(value: Any) -> list[Any]:
    return value if type(value) is list else []


def text(value: Any, key: str) -> str:
    found = members(value).get(key)
    return found if type(found) is str else ""


def spelt(name: str, params: Any) -> dict[str, Any]:
    """The members that some SDK would read as `name`, such as `mcp_servers` or `MCPSERVERS`."""
    return {
        key: value
        for key, value in members(params).items()
        if value is not None and key.replace("_", "").casefold() == name.casefold()
    }


def require_one_reading(params: Any) -> None:
    """Refuse params that an agent might read differently from us.

    Some SDKs accept params by position, or under other spellings. The agent could then act on a
    session or folder that we never checked.
    """
    if type(params) is list:
        raise refused("Give the params by name, not by position")
    for name in _SESSION_MEMBERS:
        if others := spelt(name, params).keys() - {name}:
            raise refused(f"Write {min(others)!r:.100} as {name!r}")


def judged(kind: type[T], params: Any) -> T:
    """Decode params that the policy has to judge, and refuse the request if they are invalid."""
    try:
        request: T = decode(kind, params)
    except InvalidMessage as error:
        raise refused("Invalid params", {"details": str(error)}) from error
    return request


def refused(message: str, data: Any = None) -> RpcError:
    return RpcError(s.ErrorCode.INVALID_PARAMS, message, data)
