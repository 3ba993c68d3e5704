"""Adapts a WebSocket to the byte stream that a `Conn` runs on. Each line is one text frame."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import websockets.exceptions
from anyio.abc import ByteStream

from libacp import ConnectionClosed, background_tasks

HALF_CLOSE = "Contenox-Half-Close"
"""The header that negotiates a half-close, which WebSockets lack. Closing both ways at once would
lose the agent's last messages. If both sides send this header, the client ends its input with an
empty text frame, and the server closes when it is done.
"""

# At debug level, the library would log the Authorization header.
_library_log = logging.getLogger("agenthost.websockets")
_library_log.setLevel(logging.WARNING)

PING_SECONDS = 20.0
CLOSE_SECONDS = 2.0
# The library's keepalive waits without end for a peer that has stopped reading; ours does not.
OPTIONS: dict[str, Any] = {
    "compression": None,
    "ping_interval": None,
    "close_timeout": CLOSE_SECONDS,
    "max_queue": 4,
    "logger": _library_log,
}

_REASON_BYTES = 120


def on_asyncio() -> bool:
    """websockets has one implementation for asyncio and one for trio."""
    return anyio.get_cancelled_exc_class() is asyncio.CancelledError


class WebSocketStream(ByteStream):
    """A byte stream on a `websockets` connection, under asyncio or trio."""

    def __init__(self, socket: Any, *, is_client: bool, half_close: bool) -> None:
        self._socket = socket
        self._is_client = is_client
        self._half_close = half_close
        self._peer = "the server" if is_client else "the client"
        self._unread = memoryview(b"")
        self._unsent = b""
        self._heard = False
        self._dropped: str | None = None
        self.farewell: tuple[int, str] = (1000, "")
        """The code and reason to close with."""

    async def receive(self, max_bytes: int = 65536) -> bytes:
        while not self._unread:
            try:
                message = await self._socket.recv()
            except websockets.exceptions.ConnectionClosed as error:
                raise ConnectionClosed(self._dropped or self._explain(error)) from error
            self._heard = True
            if message == "" and self._half_close and not self._is_client:
                raise anyio.EndOfStream
            # ACP's transport proposal says to ignore binary frames. A frame may hold JSON on
            # several lines, so join those with spaces, which JSON treats alike.
            if isinstance(message, str):
                self._unread = memoryview(message.encode().replace(b"\n", b" ") + b"\n")
        data, self._unread = self._unread[:max_bytes], self._unread[max_bytes:]
        return bytes(data)

    async def send(self, item: bytes) -> None:
        *lines, self._unsent = (self._unsent + item).split(b"\n")
        for line in filter(None, lines):
            await self._send_text(line)

    async def send_eof(self) -> None:
        """End a client's input. A server does nothing, and closes later with its `farewell`."""
        if self._is_client and self._half_close:
            await self._send_text(b"")
        elif self._is_client:
            await self.aclose()

    async def aclose(self) -> None:
        code, reason = self.farewell
        reason = reason.encode(errors="replace")[:_REASON_BYTES].decode(errors="ignore")
        close = self._socket.close if on_asyncio() else self._socket.aclose
        with anyio.move_on_after(CLOSE_SECONDS, shield=True):
            await close(code, reason)
        await self._abort()

    async def wait_read(self) -> None:
        """Wait until the peer has read all that was sent, or is gone."""
        with suppress(websockets.exceptions.ConnectionClosed):
            pong = await self._socket.ping()
            await (pong if on_asyncio() else pong.wait())
            self._heard = True

    @asynccontextmanager
    async def with_pings(
        self, seconds: float, on_gone: Callable[[], None] = lambda: None
    ) -> AsyncIterator[None]:
        """Ping the peer every `seconds`, and drop it if it is silent. Close after the block."""
        try:
            async with background_tasks() as tasks:
                tasks.start_soon(self._watch, seconds, on_gone)
                yield
        finally:
            await self.aclose()

    async def _send_text(self, text: bytes) -> None:
        try:
            await self._socket.send(text, text=True)
        except websockets.exceptions.ConnectionClosed as error:
            raise anyio.BrokenResourceError from error

    async def _watch(self, seconds: float, on_gone: Callable[[], None]) -> None:
        self._heard = True
        while self._heard:
            await anyio.sleep(seconds)
            self._heard = False
            with anyio.move_on_after(seconds) as patience:
                await self.wait_read()
        if patience.cancelled_caught:
            self._dropped = f"{self._peer} did not answer a ping in {seconds:g} s"
            await self._abort()
        on_gone()

    async def _abort(self) -> None:
        if on_asyncio():
            self._socket.transport.abort()
        else:
            with anyio.CancelScope() as scope:
                scope.cancel()
                await self._socket.stream.aclose()

    def _explain(self, error: websockets.exceptions.ConnectionClosed) -> str:
        if error.rcvd:
            why = f": {error.rcvd.reason}" if error.rcvd.reason else ""
            if not error.sent or error.rcvd_then_sent:
                return f"{self._peer} closed the connection{why}"
        if error.sent and error.sent.reason:
            return f"the connection to {self._peer} was closed: {error.sent.reason}"
        return f"the connection to {self._peer} " + ("was closed" if error.sent else "broke")
