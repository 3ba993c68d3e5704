"""The WebSocket server: authenticates each connection, and runs a relay for it."""

import hmac
import logging
import socket
import ssl
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote
from weakref import WeakSet

import anyio
from anyio.abc import TaskGroup

from agenthost.errors import BadRequest, HostError
from agenthost.gateway.accepting import ListeningSocket, trio_listener
from agenthost.gateway.gateway import Gateway, launch_for
from agenthost.gateway.relaying import relay
from agenthost.launch.websocket.stream import (
    CLOSE_SECONDS,
    HALF_CLOSE,
    OPTIONS,
    PING_SECONDS,
    WebSocketStream,
    on_asyncio,
)
from agenthost.local.folders import PathLike
from agenthost.sandbox.network.hosts import Host
from libacp import background_tasks
from libacp.toolkit import held_open

PATH = "/acp"

_GOING_AWAY, _INTERNAL_ERROR = 1001, 1011
_BACKLOG = 512
_SUBPROTOCOL, _TOKEN_PREFIX = "acp", "bearer."

log = logging.getLogger("agenthost")


@dataclass(frozen=True, kw_only=True)
class Listener:
    """Where to listen, and for whom. Port 0 takes a free one."""

    token: str = field(repr=False)
    host: str = "127.0.0.1"
    port: int = 0
    certificate: PathLike | None = None
    key: PathLike | None = None
    """Not needed if the certificate's file holds it."""
    insecure: bool = False
    """Allows plain ws:// off loopback."""
    origins: Sequence[str] = ()
    """The web pages that may connect, such as `https://app.example.com`."""
    max_connections: int = 128
    ping_seconds: float = PING_SECONDS


def listen(gateway: Gateway, listener: Listener) -> AbstractAsyncContextManager[str]:
    """Serve while the block runs, yielding the URL. Leaving cancels turns and ends all agents."""
    return held_open(_listening(gateway, listener))


@asynccontextmanager
async def _listening(gateway: Gateway, listener: Listener) -> AsyncIterator[str]:
    token = listener.token
    if not (token and token.isascii() and token.isprintable() and token == token.strip()):
        raise BadRequest("the token must be printable ASCII; set another, or none to get one")
    await launch_for(gateway, remote=True)
    tls = _tls(listener)
    with _bind(listener, encrypted=tls is not None) as bound:
        url = f"{'wss' if tls else 'ws'}://{Host(listener.host, bound.getsockname()[1])}{PATH}"
        clients = _Clients(gateway, listener)
        options = OPTIONS | {
            "ssl": tls,
            "process_request": clients.check,
            "process_response": clients.admit,
            "select_subprotocol": _select_subprotocol,
            "max_size": gateway.limits.message_bytes,
            "server_header": None,
        }
        async with background_tasks() as tasks:
            close = await (_on_asyncio if on_asyncio() else _on_trio)(
                clients, bound, options, tasks
            )
            try:
                yield url
            finally:
                with anyio.CancelScope(shield=True):
                    await close()


class _Clients:
    """The server's connections.

    The websockets library calls `check`, `admit` and `serve` for each one, in that order.
    """

    def __init__(self, gateway: Gateway, listener: Listener) -> None:
        self._gateway = gateway
        self._listener = listener
        self._admitted: set[Any] = set()
        self._serving: set[anyio.CancelScope] = set()
        self._visits: set[anyio.Event] = set()
        self._shut = False

    def check(self, connection: Any, request: Any) -> Any:
        """Check the origin, token and path. This runs before any agent process is started."""
        listed = {origin.rstrip("/").lower() for origin in self._listener.origins}
        if not listed.issuperset(origin.lower() for origin in request.headers.get_all("Origin")):
            return _refuse(connection, 403, "This Origin is not among the server's origins")
        given = _token_in(request.headers).encode(errors="replace")
        if not hmac.compare_digest(given, self._listener.token.encode()):
            response = _refuse(connection, 401, "The bearer token is missing or wrong")
            response.headers["WWW-Authenticate"] = "Bearer"
            return response
        if request.path.partition("?")[0] != PATH:
            return _refuse(connection, 404, f"The agent is at {PATH}")
        return None

    def admit(self, connection: Any, request: Any, response: Any) -> Any:
        if response.status_code != 101:
            return None
        # A connection that drops between here and `serve` would otherwise count against the limit
        # forever.
        self._admitted = {other for other in self._admitted if other.state.name != "CLOSED"}
        limit = self._listener.max_connections
        if len(self._admitted) + len(self._serving) >= limit:
            return _refuse(connection, 503, f"Past the limit of {limit} connections; try later")
        self._admitted.add(connection)
        response.headers["Acp-Connection-Id"] = uuid.uuid4().hex
        if HALF_CLOSE in request.headers:
            response.headers[HALF_CLOSE] = "1"
        return None

    async def serve(self, connection: Any) -> None:
        self._visits.add(over := anyio.Event())
        try:
            await self._serve(connection)
        finally:
            self._visits.remove(over)
            over.set()

    async def _serve(self, connection: Any) -> None:
        self._admitted.discard(connection)
        client, half_close = _address(connection), HALF_CLOSE in connection.request.headers
        stream = WebSocketStream(connection, is_client=False, half_close=half_close)
        self._serving.add(scope := anyio.CancelScope())
        async with stream.with_pings(self._listener.ping_seconds, on_gone=scope.cancel):
            try:
                with scope:
                    if not self._shut:
                        await self._relay(stream, client)
                        # Closing waits only briefly, so first let a slow client read the rest.
                        await stream.wait_read()
            finally:
                self._serving.remove(scope)
            if self._shut:
                stream.farewell = _GOING_AWAY, "the server is shutting down"

    async def _relay(self, stream: WebSocketStream, client: str) -> None:
        try:
            await relay(self._gateway, stream, remote=client)
        except (HostError, OSError) as error:
            log.warning("%s: %s", client, error)
            stream.farewell = _INTERNAL_ERROR, str(error).partition("\n")[0]

    async def shut(self) -> None:
        """End every relay, and wait until its client has been told."""
        self._shut = True
        for scope in self._serving:
            scope.cancel()
        for over in list(self._visits):
            await over.wait()


def _token_in(headers: Any) -> str:
    """A browser cannot set a header on a WebSocket, so it gives the token as a subprotocol."""
    scheme, _, token = ",".join(headers.get_all("Authorization")).partition(" ")
    if scheme.lower() == "bearer":
        return token.strip()
    offered = map(str.strip, ",".join(headers.get_all("Sec-WebSocket-Protocol")).split(","))
    first = next((each for each in offered if each.startswith(_TOKEN_PREFIX)), "")
    return unquote(first.removeprefix(_TOKEN_PREFIX))


def _select_subprotocol(connection: Any, offered: Sequence[str]) -> str | None:
    """A browser drops the connection unless one of those that it offered is chosen."""
    if _SUBPROTOCOL in offered:
        return _SUBPROTOCOL
    return next((each for each in offered if each.startswith(_TOKEN_PREFIX)), None)


async def _on_asyncio(
    clients: _Clients, bound: ListeningSocket, options: Any, tasks: TaskGroup
) -> Any:
    from websockets.asyncio.server import ServerConnection, serve

    connected: WeakSet[ServerConnection] = WeakSet()

    class Tracked(ServerConnection):
        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            connected.add(self)

    server = await serve(
        clients.serve, sock=bound, backlog=_BACKLOG, create_connection=Tracked, **options
    )

    async def close() -> None:
        server.close(close_connections=False)
        await clients.shut()
        # Without this, `wait_closed` would wait for connections still in their handshake.
        for connection in list(connected):
            connection.transport.abort()
        with anyio.move_on_after(CLOSE_SECONDS):
            await server.wait_closed()

    return close


async def _on_trio(
    clients: _Clients, bound: ListeningSocket, options: Any, tasks: TaskGroup
) -> Any:
    from websockets.trio.server import serve

    listeners = [trio_listener(bound)]

    lifetime = anyio.CancelScope(shield=True)

    async def run(*, task_status: Any) -> None:
        with lifetime:
            await serve(clients.serve, listeners=listeners, task_status=task_status, **options)

    async def close() -> None:
        await clients.shut()
        lifetime.cancel()

    await tasks.start(run)
    return close


def _address(connection: Any) -> str:
    try:
        host, port = connection.remote_address[:2]
    except (OSError, TypeError):
        return "a client that has gone"
    return str(Host(host, port))


def _refuse(connection: Any, status: int, why: str) -> Any:
    log.warning("refused %s: %s", _address(connection), why)
    return connection.respond(status, f"{why}\n")


def _tls(listener: Listener) -> ssl.SSLContext | None:
    certificate, key = listener.certificate, listener.key
    if certificate is None:
        if key is not None:
            raise BadRequest("a key needs its certificate", hint=("tls_certificate",))
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # Without a password, OpenSSL would wait for one on the terminal.
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise BadRequest(
            f"cannot use the certificate {certificate} with the key {key or certificate}: "
            f"{error.strerror}; give PEM files that belong together, with no passphrase"
        ) from error
    return context


def _bind(listener: Listener, *, encrypted: bool) -> ListeningSocket:
    try:
        family, *_, address = socket.getaddrinfo(
            listener.host, listener.port, type=socket.SOCK_STREAM
        )[0]
        if not (encrypted or listener.insecure or Host(str(address[0])).is_loopback):
            raise BadRequest(
                f"on {listener.host}, plain ws:// would show the token and all work to the "
                "network, so it needs a certificate",
                hint=("tls",),
            )
        return ListeningSocket(socket.create_server(address, family=family, backlog=_BACKLOG))
    except (OSError, UnicodeError) as error:
        place = Host(listener.host, listener.port)
        why = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise BadRequest(f"cannot listen on {place}: {why}; choose another address") from error
