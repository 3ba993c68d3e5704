"""Forwards the HTTP requests on one connection from the agent, and streams the responses back."""

import ssl
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

import anyio
import h11
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from agenthost.sandbox.network.dialer import Dialer
from agenthost.sandbox.network.failures import STREAM_ERRORS, HostBlocked, ProxyError, explain
from agenthost.sandbox.network.hosts import Host
from agenthost.sandbox.network.peer import MAX_HEAD_BYTES, PEER_ERRORS, Peer
from agenthost.sandbox.network.routes import Route, Tunnel, end_to_end
from agenthost.sandbox.network.sockets import Socket, socket_of, splice
from agenthost.sandbox.network.user_proxy import UserProxy

IDLE_SECONDS = 120.0
LINGER_SECONDS = 2.0

Router = Callable[[h11.Request], Route | Tunnel]
Certifier = Callable[[str], ssl.SSLContext]
"""Returns a server's TLS context that the agent trusts for the host of that name."""


class Relay:
    """Serves one connection from the agent. `router` decides where each request goes.

    The last connection to a server is kept open, so that the next request needs no handshake.
    """

    def __init__(
        self,
        client: Socket,
        router: Router,
        dialer: Dialer,
        report: Callable[[Host], None],
        certify: Certifier | None,
    ) -> None:
        self._client = Peer(client, is_server=False)
        self._router = router
        self._dialer = dialer
        self._report = report
        self._certify = certify
        self._method = b""
        self._server: Peer | None = None
        self._proxy: UserProxy | None = None
        self._idle_at: tuple[Host, bool] | None = None
        """The host and `tls` of the last route, if `_server` can take another request."""

    async def run(self) -> None:
        try:
            while await self._serve_request():
                pass
        except ProxyError as failure:
            if isinstance(failure, HostBlocked):
                self._report(failure.host)
            await self._answer(failure)
        finally:
            await self._close_server()
        await self._linger()

    async def _serve_request(self) -> bool:
        """Forward one request and its response. Return whether another request may follow."""
        self._method, request = b"", None
        with anyio.move_on_after(IDLE_SECONDS):
            request = await self._from_client()
        if not isinstance(request, h11.Request):
            return False
        self._method = request.method
        route = self._router(request)
        if isinstance(route, Tunnel):
            if not isinstance(await self._from_client(), h11.EndOfMessage):
                raise ProxyError(400, "CONNECT takes no body")
            if route.inside:
                return await self._look_inside(route.host, route.inside)
            await self._tunnel(route.host)
            return False
        server = await self._server_for(route)
        await self._exchange(server, route)
        if server.http.their_state is h11.SWITCHED_PROTOCOL:
            await self._splice(server.stream, server.unread)
        if server.recycle() and not server.unread:
            self._idle_at = (route.host, route.tls)
        return self._client.recycle()

    async def _look_inside(self, host: Host, router: Router) -> bool:
        """Answer a tunnel's TLS as `host`, and return whether requests for `router` can follow."""
        if not self._certify or host.port != 443 or self._client.unread:
            raise HostBlocked(host, f"the requests in this tunnel to {host} cannot be filtered")
        context = self._certify(host.name)
        await self._client.send(h11.Response(status_code=200, reason="OK", headers=[]))
        try:
            with anyio.fail_after(IDLE_SECONDS):
                secure = await TLSStream.wrap(
                    self._client.stream, ssl_context=context, standard_compatible=False
                )
        except STREAM_ERRORS:
            # A program that does not trust our certificate works only if all of the host is open.
            self._report(host)
            return False
        self._client, self._router = Peer(secure, is_server=False), router
        return True

    async def _tunnel(self, host: Host) -> None:
        await self._close_server()
        stream, unread = await self._dialer.open_tunnel(host)
        async with stream:
            await self._client.send(h11.Response(status_code=200, reason="OK", headers=[]))
            await self._splice(stream, unread)

    async def _splice(self, server: ByteStream, from_server: bytes) -> None:
        await self._client.stream.send(from_server)
        if self._client.unread:
            await server.send(self._client.unread)
        await splice(self._client.stream, server)

    async def _server_for(self, route: Route) -> Peer:
        is_same = self._idle_at == (route.host, route.tls)
        self._idle_at = None
        if not (self._server and is_same and socket_of(self._server.stream).is_quiet()):
            await self._close_server()
            self._server, self._proxy = await self._dialer.open_http(route.host, tls=route.tls)
        return self._server

    async def _close_server(self) -> None:
        if self._server:
            await self._server.stream.aclose()
            self._server = None

    async def _exchange(self, server: Peer, route: Route) -> None:
        target, headers = route.path, [(b"Host", route.authority), *route.headers]
        if self._proxy:
            target = b"http://" + route.authority + target
            headers += self._proxy.credentials
        # A server that stops reading may have sent an error response, so go on to read that.
        with suppress(*STREAM_ERRORS):
            await server.send(h11.Request(method=self._method, target=target, headers=headers))
        # Both directions run at once, since a server may answer before it has the whole body.
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._pass_body, server)
                await self._pass_response(server, route)
                tasks.cancel_scope.cancel()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None

    async def _pass_body(self, server: Peer) -> None:
        while server.http.our_state is h11.SEND_BODY:
            event = await self._from_client()
            with suppress(*STREAM_ERRORS):
                await server.send(event if isinstance(event, h11.Data) else h11.EndOfMessage())
        if server.http.our_state is h11.ERROR:
            return
        # An agent cancels a request by closing its connection. Pass that on, or the model would
        # keep generating.
        if not self._client.unread and not await self._client.read():
            await socket_of(server.stream).send_eof()

    async def _pass_response(self, server: Peer, route: Route) -> None:
        while server.http.their_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
            try:
                event = await server.next_event()
            except PEER_ERRORS as error:
                raise ProxyError(502, f"no answer from {route.host}: {explain(error)}") from error
            if isinstance(event, h11.Response | h11.InformationalResponse):
                status, headers = event.status_code, end_to_end(event)
                if status >= 200 or self._client.http.their_http_version != b"1.0":
                    head = type(event)(status_code=status, reason=event.reason, headers=headers)
                    await self._client.send(head)
            else:
                if route.on_answer and isinstance(event, h11.Data):
                    route.on_answer(event.data)
                await self._client.send(
                    event if isinstance(event, h11.Data) else h11.EndOfMessage()
                )

    async def _from_client(self) -> object:
        try:
            return await self._client.next_event()
        except h11.RemoteProtocolError as error:
            if error.error_status_hint == 431:
                raise ProxyError(
                    431, f"the request's head is over {MAX_HEAD_BYTES} bytes"
                ) from error
            raise ProxyError(400, "the request is not valid HTTP/1.1") from error

    async def _answer(self, failure: ProxyError) -> None:
        """Send the failure as an HTTP response, unless a response has already begun.

        In that case the agent notices only that the response is cut short.
        """
        if self._client.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            return
        body = f"contenox: {failure}\n".encode()
        headers = [
            ("Content-Type", "text/plain; charset=utf-8"),
            ("Content-Length", str(len(body))),
            ("Connection", "close"),
        ]
        status = HTTPStatus(failure.status)
        await self._client.send(
            h11.Response(status_code=status, reason=status.phrase, headers=headers)
        )
        if self._method != b"HEAD":
            await self._client.send(h11.Data(body))

    async def _linger(self) -> None:
        """Drain the agent's input before closing. Unread input would cause a TCP reset, and the
        agent could lose our response.
        """
        await socket_of(self._client.stream).send_eof()
        with anyio.move_on_after(LINGER_SECONDS), suppress(*STREAM_ERRORS):
            while True:
                await self._client.stream.receive()
