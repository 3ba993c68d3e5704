"""Why a request was not passed on. The agent gets each of these as an HTTP response."""

import ssl

import anyio

from agenthost.sandbox.network.hosts import Host

STREAM_ERRORS = (OSError, anyio.BrokenResourceError, anyio.EndOfStream)
"""What a socket, or TLS on top of one, raises when its peer is gone."""


class ProxyError(Exception):
    """An error response from the proxy. The agent sees its text, which must hold no secret."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class HostBlocked(ProxyError):
    """A request to a host that is not allowed. `host` is what the user would have to allow."""

    def __init__(self, host: Host, message: str) -> None:
        super().__init__(403, message)
        self.host = host


def explain(error: BaseException) -> str:
    """Describe why a connection failed, without quoting the server, which may echo an API key."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate was refused ({error.verify_message}); see SSL_CERT_FILE"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason})"
    if isinstance(error, OSError):
        return error.strerror or str(error) or "it did not answer in time"
    if isinstance(error, STREAM_ERRORS):
        return "it closed the connection"
    return "it closed the connection early, or does not speak HTTP/1.1"
