"""The Agent Client Protocol over any byte stream, in both roles, on asyncio and trio.

A client subclasses `Client` and calls `connect`; an agent subclasses `Agent` and calls `serve`.
Both are thin layers on `Conn`. The types are in `libacp.schema`, processes in `libacp.acpexec`.
"""

from typing import TYPE_CHECKING

from libacp.errors import (
    AcpError,
    ConnectionClosed,
    InvalidMessage,
    LimitExceeded,
    ProtocolViolation,
    RpcError,
    Unsupported,
)
from libacp.exports import claim_exports, exported_on_demand
from libacp.tasks import background_tasks
from libacp.wire.limits import Limits

# A program needs one role, and can start its agent's process before it loads pydantic.
if TYPE_CHECKING:
    from libacp.agent import Agent, RemoteClient, serve
    from libacp.capabilities import PROTOCOL_VERSION
    from libacp.client import Client, RemoteAgent, UnimplementedClient, connect
    from libacp.transports import memory_pair, stdio
    from libacp.wire.codec import decode, encode
    from libacp.wire.conn import Conn
    from libacp.wire.frame_log import Tap
    from libacp.wire.method import Notification, Request
    from libacp.wire.pending import Pending
    from libacp.wire.serving import current_request
else:
    __getattr__ = exported_on_demand(
        __name__,
        **dict.fromkeys(["Agent", "RemoteClient", "serve"], "agent"),
        PROTOCOL_VERSION="capabilities",
        **dict.fromkeys(["Client", "RemoteAgent", "UnimplementedClient", "connect"], "client"),
        **dict.fromkeys(["memory_pair", "stdio"], "transports"),
        **dict.fromkeys(["decode", "encode"], "wire.codec"),
        Conn="wire.conn",
        Tap="wire.frame_log",
        **dict.fromkeys(["Notification", "Request"], "wire.method"),
        Pending="wire.pending",
        current_request="wire.serving",
    )

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "PROTOCOL_VERSION",
    "AcpError",
    "Agent",
    "Client",
    "Conn",
    "ConnectionClosed",
    "InvalidMessage",
    "LimitExceeded",
    "Limits",
    "Notification",
    "Pending",
    "ProtocolViolation",
    "RemoteAgent",
    "RemoteClient",
    "Request",
    "RpcError",
    "Tap",
    "UnimplementedClient",
    "Unsupported",
    "background_tasks",
    "connect",
    "current_request",
    "decode",
    "encode",
    "memory_pair",
    "serve",
    "stdio",
]
claim_exports(__name__)
