"""Every error that libacp raises."""

import json
from typing import Any


class AcpError(Exception):
    """The root of libacp's errors."""


class RpcError(AcpError):
    """An error answer. Raised by a call that got one; raise it in a handler to give one."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(code, message, data)
        self.code = int(code)
        self.message = message
        self.data = data

    def __str__(self) -> str:
        text = f"{self.message} (code {self.code})"
        if self.data is None:
            return text
        if isinstance(self.data, str):
            return f"{text}: {self.data}"
        return f"{text}: {json.dumps(self.data, default=str, ensure_ascii=False)}"


class InvalidMessage(AcpError):
    """A value is not of the type that it was read as, or cannot be written as JSON."""


class ProtocolViolation(AcpError):
    """The peer broke the protocol in a way that ends a call."""


class Unsupported(AcpError):
    """The caller asked for something that the peer did not advertise. Nothing was sent."""


class LimitExceeded(AcpError):
    """One of the connection's `Limits` was passed. The message names it."""


class ConnectionClosed(AcpError):
    """The connection is over. The message says why."""
