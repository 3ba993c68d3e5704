"""What a company's network needs: its own root certificate, and a SOCKS proxy that may be down."""

import os
import socket
import ssl
import threading
from contextlib import suppress
from typing import Any

import certifi
import truststore

# Where curl, requests and Node are told of a company's root certificate.
_BUNDLE_VARIABLES = ("CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


def trusted_roots() -> ssl.SSLContext | bool:
    """httpx's `verify`. Alone, httpx knows certifi's roots, and not those of the system."""
    if os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR"):
        return True  # httpx then trusts those, and no others.
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for bundle in (certifi.where(), *filter(None, map(os.environ.get, _BUNDLE_VARIABLES))):
        with suppress(OSError):  # A stale setting of another tool's is no reason to fail.
            context.load_verify_locations(bundle)
    return context


class SocksWatch:
    """httpcore's `trace`. Its timeouts do not cover a SOCKS proxy's greeting, so this does."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._timer: threading.Timer | None = None
        self.expired = False

    def __call__(self, event: str, details: dict[str, Any]) -> None:
        if self._timer:
            self._timer.cancel()
        if event == "socks.setup_socks5_connection.started":
            connection = details["stream"].get_extra_info("socket")
            self._timer = threading.Timer(self._seconds, self._hang_up, [connection])
            self._timer.start()

    def _hang_up(self, connection: socket.socket) -> None:
        self.expired = True
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
