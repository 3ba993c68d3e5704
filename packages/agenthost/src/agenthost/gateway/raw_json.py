"""Looking into messages that stay plain JSON."""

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
    """A member under each spelling that some SDK reads, such as `mcp_servers` or `MCPSERVERS`."""
    return {
        key: value
        for key, value in members(params).items()
        if value is not None and key.replace("_", "").casefold() == name.casefold()
    }


def require_one_reading(params: Any) -> None:
    """Refuse a session's request in which an agent might read other values than we do."""
    if type(params) is list:
        raise refused("Give the params by name, not by position")
    for name in _SESSION_MEMBERS:
        if others := spelt(name, params).keys() - {name}:
            raise refused(f"Write {min(others)!r:.100} as {name!r}")


def judged(kind: type[T], params: Any) -> T:
    """Params that the policy must understand. What it cannot read does not pass."""
    try:
        request: T = decode(kind, params)
    except InvalidMessage as error:
        raise refused("Invalid params", {"details": str(error)}) from error
    return request


def refused(message: str, data: Any = None) -> RpcError:
    return RpcError(s.ErrorCode.INVALID_PARAMS, message, data)
