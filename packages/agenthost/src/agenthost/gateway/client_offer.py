"""Keeps from the client the requests that it did not offer to take.

Some agents make them regardless. ACP forbids that, and some clients leave such a request
unanswered, so that the turn never ends.
"""

from contextlib import suppress
from typing import Any

from agenthost.gateway.raw_json import members
from libacp import InvalidMessage, Request, RpcError, Unsupported, decode
from libacp import schema as s
from libacp.schema.methods import BY_NAME
from libacp.toolkit import check_client_takes


class ClientOffer:
    """The capabilities that the client gave in `initialize`."""

    def __init__(self, can: s.ClientCapabilities | None = None) -> None:
        self._can = can or s.ClientCapabilities()

    def note(self, params: Any) -> None:
        """Take the capabilities from the params of `initialize`. Unreadable ones offer nothing."""
        self._can = s.ClientCapabilities()
        with suppress(InvalidMessage):
            self._can = decode(s.ClientCapabilities, members(params).get("clientCapabilities"))

    def require(self, method: str) -> None:
        """Raise "method not found" unless the client takes this request of the agent's."""
        # A client that offers any elicitation has the method, and can refuse a mode itself.
        if method == "elicitation/create" and self._can.elicitation is None:
            raise RpcError(s.ErrorCode.METHOD_NOT_FOUND, "the client does not support elicitation")
        if isinstance(known := BY_NAME.get(method), Request):
            try:
                check_client_takes(self._can, known, None)
            except Unsupported as error:
                raise RpcError(s.ErrorCode.METHOD_NOT_FOUND, str(error)) from error
