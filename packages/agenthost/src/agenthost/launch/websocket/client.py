"""The `endpoint` transport: an agent that is reached at a URL."""

import logging
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

from anyio.abc import ByteStream
from websockets.exceptions import InvalidStatus, WebSocketException

from agenthost.launch.command import TOKEN_VARIABLE
from agenthost.launch.websocket import stream as websocket
from agenthost.launch.websocket.stream import HALF_CLOSE, WebSocketStream
from agenthost.sandbox.network.hosts import Host
from libacp import ConnectionClosed, Limits, background_tasks

OPEN_SECONDS = 30.0

log = logging.getLogger("agenthost")


@asynccontextmanager
async def open_endpoint(
    url: str, env: Mapping[str, str], limits: Limits
) -> AsyncIterator[ByteStream]:
    """Connect to the agent at `url`, or raise `ConnectionClosed` with advice.

    `env` must be the declaration's variables alone. A token in our own environment is for our
    gateway, and must not be sent to an arbitrary URL.
    """
    async with background_tasks() as tasks:
        try:
            options = _options(url, env)
            options["max_size"] = limits.message_bytes
            socket: Any
            if websocket.on_asyncio():
                import websockets.asyncio.client

                socket = await websockets.asyncio.client.connect(url, **options)
            else:
                import websockets.trio.client

                nursery: Any = tasks
                socket = await websockets.trio.client.connect(url, **options).connect(nursery)
        except Exception as error:
            raise ConnectionClosed(_explain(error)) from error
        half_close = HALF_CLOSE in socket.response.headers
        stream = WebSocketStream(socket, is_client=True, half_close=half_close)
        async with stream.with_pings(websocket.PING_SECONDS):
            yield stream


def _options(url: str, env: Mapping[str, str]) -> dict[str, Any]:
    parts, headers = urlsplit(url), {HALF_CLOSE: "1"}
    if token := env.get(TOKEN_VARIABLE, "").strip():
        if not (token.isascii() and token.isprintable()):
            raise ValueError(f"its {TOKEN_VARIABLE} holds a character that a header cannot")
        headers["Authorization"] = f"Bearer {token}"
    options = websocket.OPTIONS | {
        "additional_headers": headers,
        "open_timeout": OPEN_SECONDS,
    }
    if Host(parts.hostname or "").is_loopback:
        options["proxy"] = None
    elif parts.scheme == "ws":
        log.warning("ws://%s is not encrypted; prefer wss://", parts.hostname)
    if parts.scheme == "wss" and (authority := env.get("SSL_CERT_FILE")):
        try:
            options["ssl"] = ssl.create_default_context(cafile=authority)
        except OSError as error:
            raise ValueError(f"cannot read its SSL_CERT_FILE, {authority}: {error}") from error
    return options


def _explain(error: BaseException) -> str:
    if isinstance(error, InvalidStatus):
        response = error.response
        said = " ".join(bytes(response.body[:300]).decode(errors="replace").split())
        answer = f"the server answered {response.status_code} {said or response.reason_phrase}"
        if response.status_code == 401:
            return f"{answer}; set {TOKEN_VARIABLE} in the agent's env"
        return answer
    for cause in (error, error.__cause__):
        if isinstance(cause, ssl.SSLCertVerificationError):
            advice = "to trust it, set SSL_CERT_FILE in the agent's env"
            return f"its certificate was refused ({cause.verify_message}); {advice}"
    if isinstance(error, ValueError):
        return str(error)
    what = str(error) or str(error.__cause__ or type(error).__name__)
    if isinstance(error, WebSocketException):
        return f"{what}; check the URL, and whether it needs ws:// or wss://"
    return f"{what}; check the URL, and that the server runs"
