"""Checks that a destination is allowed, and connects to it directly or through the user's proxy."""

import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cached_property

import anyio
import h11
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from agenthost.errors import BadRequest
from agenthost.sandbox.network import sockets
from agenthost.sandbox.network.failures import HostBlocked, ProxyError, explain
from agenthost.sandbox.network.hosts import Address, Host, admits, parse_address
from agenthost.sandbox.network.peer import PEER_ERRORS, Peer
from agenthost.sandbox.network.user_proxy import UserProxy, proxy_for

CONNECT_SECONDS = 30.0

Resolver = Callable[[str], Awaitable[Sequence[str]]]
"""Returns the addresses of a name, or raises `OSError`."""

Gate = Callable[[Host], Awaitable[None]]
"""Is awaited before each connection to an allowed host. It may raise `ProxyError` to refuse it."""


async def getaddrinfo(name: str) -> list[str]:
    answers = await anyio.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return [answer[4][0] for answer in answers]


class Dialer:
    """Connects to the `allowed` hosts. Raises `HostBlocked` for others, or `ProxyError`."""

    def __init__(
        self,
        allowed: Sequence[Host],
        env: Mapping[str, str],
        resolve: Resolver,
        gate: Gate | None = None,
    ) -> None:
        self._allowed = tuple(allowed)
        self._env = env
        self._resolve = resolve
        self._gate = gate

    def also_allowing(self, *hosts: Host) -> "Dialer":
        return Dialer([*self._allowed, *hosts], self._env, self._resolve, self._gate)

    async def open_tunnel(self, target: Host) -> tuple[ByteStream, bytes]:
        """Return a raw stream to `target`, and any bytes that were already read from it."""
        proxy = self._judge(target, tls=target.port != 80)
        async with self._connecting(target, proxy) as stream:
            return stream, await _ask_for_tunnel(stream, target, proxy) if proxy else b""

    async def open_http(self, target: Host, *, tls: bool) -> tuple[Peer, UserProxy | None]:
        """Return a connection for HTTP requests, and the user's proxy if they must address it.

        Plain HTTP is not tunnelled, since many proxies allow a tunnel only to port 443.
        """
        proxy = self._judge(target, tls=tls)
        async with self._connecting(target, proxy) as stream:
            if not tls:
                return Peer(stream, is_server=True), proxy
            if proxy:
                await _ask_for_tunnel(stream, target, proxy)
            return Peer(await self._start_tls(stream, target), is_server=True), None

    def _judge(self, target: Host, *, tls: bool) -> UserProxy | None:
        """Raise `HostBlocked` unless `target` is allowed. Return the user's proxy for it, if any.

        Call this before resolving the name, since a DNS query can itself carry data out.
        """
        if not any(host.covers(target) for host in self._allowed):
            raise HostBlocked(target, f"{target} is not an allowed host")
        try:
            proxy = proxy_for(self._env, target, tls=tls)
        except BadRequest as error:
            raise ProxyError(502, f"cannot reach {target}: {error}") from error
        if proxy and target.address:  # The user's proxy would go to a private address too.
            self._admitted(target, [target.address])
        return proxy

    @asynccontextmanager
    async def _connecting(self, target: Host, proxy: UserProxy | None) -> AsyncIterator[ByteStream]:
        """Connect, and yield the stream for its handshakes. Close it only if the block fails."""
        if self._gate:
            await self._gate(target)
        first = proxy.host if proxy else target
        assert first.port is not None
        stream = None
        try:
            with anyio.fail_after(CONNECT_SECONDS):
                # Behind a company's proxy, outside names often do not resolve at all. So the proxy
                # gets the name, and we cannot check the address that it picks.
                addresses = await self._addresses(first)
                if not proxy:
                    addresses = self._admitted(target, addresses)
                stream = await sockets.connect(addresses, first.port)
                yield await self._start_tls(stream, first) if proxy and proxy.tls else stream
            stream = None
        except PEER_ERRORS as error:
            way = f" through the proxy {first}" if proxy else ""
            raise ProxyError(502, f"cannot reach {target}{way}: {explain(error)}") from error
        finally:
            if stream:
                await stream.aclose()

    async def _addresses(self, host: Host) -> list[Address]:
        if address := host.address:
            return [address]
        answers = ["127.0.0.1", "::1"] if host.is_loopback else await self._resolve(host.name)
        return [parse_address(answer) for answer in answers]

    def _admitted(self, target: Host, addresses: list[Address]) -> list[Address]:
        admitted = [address for address in addresses if admits(self._allowed, target, address)]
        if addresses and not admitted:
            # An IPv6 address may end in %zone, which is not part of a host.
            at = Host(str(addresses[0]).partition("%")[0], target.port)
            raise HostBlocked(
                at, f"{target} is at {at}, which is neither public nor an allowed host"
            )
        return admitted

    async def _start_tls(self, stream: ByteStream, host: Host) -> ByteStream:
        # Many servers close without TLS's close_notify, since HTTP marks where a message ends.
        return await TLSStream.wrap(
            stream, hostname=host.name, ssl_context=self._tls_context, standard_compatible=False
        )

    @cached_property
    def _tls_context(self) -> ssl.SSLContext:
        file, folder = self._env.get("SSL_CERT_FILE"), self._env.get("SSL_CERT_DIR")
        try:
            context = ssl.create_default_context(cafile=file or None, capath=folder or None)
        except OSError as error:
            raise ProxyError(502, f"cannot read SSL_CERT_FILE: {explain(error)}") from error
        # Python 3.13 turned on strict checks, which many companies' own certificate authorities
        # fail. Agents accept those authorities, so we must too.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if extra := self._env.get("NODE_EXTRA_CA_CERTS"):
            # Node, too, goes on without a file that it cannot read.
            with suppress(OSError):
                context.load_verify_locations(extra)
        return context


async def _ask_for_tunnel(stream: ByteStream, target: Host, proxy: UserProxy) -> bytes:
    peer, authority = Peer(stream, is_server=True), str(target).encode()
    headers = [(b"Host", authority), *proxy.credentials]
    await peer.send(h11.Request(method="CONNECT", target=authority, headers=headers))
    await peer.send(h11.EndOfMessage())
    while not isinstance(response := await peer.next_event(), h11.Response):
        pass
    if response.status_code >= 300:
        raise ConnectionError(f"it answered {response.status_code}")
    return peer.unread
