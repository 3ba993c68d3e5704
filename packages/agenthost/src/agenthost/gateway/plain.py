"""Looking into messages that stay plain JSON."""

from typing import Any, TypeVar

from libacp import InvalidMessage, RpcError, decode
from libacp import schema as s

T = TypeVar("T")


def members(value: Any) -> dict[str, Any]:
    return value if type(value) is dict else {}


def items(value: Any) -> list[Any]:
    return value if type(value) is list else []


def text(value: Any, key: str) -> str:
    found = members(value).get(key)
    return found if type(found) is str else ""


def judged(kind: type[T], params: Any) -> T:
    """Params that the policy must understand. What it cannot read does not pass."""
    try:
        request: T = decode(kind, params)
    except InvalidMessage as error:
        raise refused("Invalid params", {"details": str(error)}) from error
    return request


def refused(message: str, data: Any = None) -> RpcError:
    return RpcError(s.ErrorCode.INVALID_PARAMS, message, data)
