"""The proxy: the only way out of a sandbox that has no network of its own."""

import logging
import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial

import anyio

from agenthost.sandbox.network.dialer import Dialer, Gate, Resolver, getaddrinfo
from agenthost.sandbox.network.failures import STREAM_ERRORS, HostBlocked, ProxyError
from agenthost.sandbox.network.hosts import Host
from agenthost.sandbox.network.narrow_hosts import HostFilter
from agenthost.sandbox.network.relay import Certifier, Relay, Router
from agenthost.sandbox.network.routes import KeyedApi, route_as_proxy
from agenthost.sandbox.network.sockets import Socket, accept_forever, splice
from agenthost.sandbox.network.user_proxy import proxy_for

# Each connection takes two file descriptors, and a process is often limited to 1,024.
MAX_CONNECTIONS = 256
MAX_BLOCKED_HOSTS = 100

log = logging.getLogger("agenthost")


class Proxy:
    """Lets an agent reach the `allowed` hosts, and blocks all others.

    `on_blocked` is called once with each `HOST:PORT` that was blocked. If an allowed name resolved
    to a private address, it gets that address. `env` is the user's environment, which may name
    their own proxy and certificate authorities.

    Of the `narrow` hosts, the agent gets only the requests that `narrow_hosts.py` lists. To read
    those in a tunnel, we need `certify`.

    `serve`, `forward`, `add_key` and `reverse` each serve a listening socket until they are
    cancelled, and leave that socket open.
    """

    def __init__(
        self,
        allowed: Sequence[Host],
        on_blocked: Callable[[str], None],
        env: Mapping[str, str],
        resolve: Resolver = getaddrinfo,
        gate: Gate | None = None,
        *,
        narrow: Sequence[Host] = (),
        certify: Certifier | None = None,
    ) -> None:
        # Fail now if the user's proxy is unusable. Later it would be a 502, which agents retry
        # without telling anyone.
        for host in (*allowed, *narrow):
            proxy_for(env, host, tls=host.port != 80)
        self._dialer = Dialer(allowed, env, resolve, gate)
        self._filter, self._certify = HostFilter(narrow, allowed), certify
        self._on_blocked = on_blocked
        self._blocked: set[Host] = set()
        self._slots = anyio.Semaphore(MAX_CONNECTIONS)

    def forget_blocked(self) -> None:
        self._blocked.clear()

    async def serve(self, listener: socket.socket) -> None:
        """Serve as the HTTP proxy that the agent's HTTP_PROXY and HTTPS_PROXY name."""
        router = partial(self._filter.route, route_as_proxy)
        await self.reverse(listener, router, self._filter.narrow)

    async def forward(self, listener: socket.socket, host: Host) -> None:
        """Pass raw bytes to `host`, an allowed port on this machine's loopback."""
        if not host.is_loopback or host.port is None:
            raise ValueError(f"{host} is not a loopback host with a port")

        async def handle(client: Socket) -> None:
            try:
                server, _ = await self._dialer.open_tunnel(host)
            except HostBlocked as blocked:
                self._report(blocked.host)
            else:
                async with server:
                    await splice(client, server)

        await self._accept(listener, handle)

    async def add_key(
        self, listener: socket.socket, base_url: str, keys: Mapping[str, str]
    ) -> None:
        """Serve as a reverse proxy for the API at `base_url`, replacing placeholders by `keys`.

        This keeps the real key out of the sandbox. The API's host need not be an allowed one, but
        its address is checked like any other.
        """
        api = KeyedApi(base_url, keys)
        await self.reverse(listener, partial(self._filter.route, api.route), [api.host])

    async def reverse(self, listener: socket.socket, router: Router, hosts: Sequence[Host]) -> None:
        """Pass on the requests that `router` accepts, which may also go to these `hosts`."""
        dialer = self._dialer.also_allowing(*hosts)
        await self._accept(
            listener, lambda peer: Relay(peer, router, dialer, self._report, self._certify).run()
        )

    async def _accept(
        self, listener: socket.socket, handle: Callable[[Socket], Awaitable[None]]
    ) -> None:
        async def contained(client: Socket) -> None:
            try:
                await handle(client)
            except (ProxyError, *STREAM_ERRORS):
                pass
            except Exception as error:
                # A bug in one connection must not end the job. Log only the error's type, since its
                # text could quote a key.
                log.debug("the proxy dropped a connection after a %s", type(error).__name__)

        await accept_forever(listener, self._slots, contained)

    def _report(self, host: Host) -> None:
        if host not in self._blocked and len(self._blocked) < MAX_BLOCKED_HOSTS:
            self._blocked.add(host)
            self._on_blocked(str(host))
