"""TCP connections: accepting them, making them, and copying bytes between two of them."""

import os
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import anyio
import anyio.lowlevel
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from agenthost.sandbox.network.failures import STREAM_ERRORS
from agenthost.sandbox.network.hosts import Address

ACCEPT_RETRY_SECONDS = 0.1
NEXT_ADDRESS_SECONDS = 0.25


class Socket(ByteStream):
    """A socket as a stream with no buffer of its own, so back-pressure is the kernel's.

    anyio's `SocketStream.from_socket` will not do: on asyncio, it reads ahead without a limit
    while nobody is receiving, as when we are still connecting to the other side.
    """

    def __init__(self, raw: socket.socket) -> None:
        self._raw = raw
        # TLS may write while it reads, so two tasks can be sending at once.
        self._sending = anyio.Lock(fast_acquire=True)
        raw.setblocking(False)
        with suppress(OSError):
            raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    async def receive(self, max_bytes: int = 65536) -> bytes:
        # On a fast download `recv` always has data, so yield here to let other tasks run.
        await anyio.lowlevel.checkpoint()
        while True:
            try:
                data = self._raw.recv(max_bytes)
            except BlockingIOError:
                await anyio.wait_readable(self._raw)
                continue
            if not data:
                raise anyio.EndOfStream
            return data

    async def send(self, item: bytes) -> None:
        rest = memoryview(item)
        async with self._sending:
            while rest:
                try:
                    rest = rest[self._raw.send(rest) :]
                except BlockingIOError:
                    await anyio.wait_writable(self._raw)

    async def send_eof(self) -> None:
        with suppress(OSError):
            self._raw.shutdown(socket.SHUT_WR)

    async def aclose(self) -> None:
        self._raw.close()

    def is_quiet(self) -> bool:
        """Whether the peer has neither sent anything nor closed."""
        try:
            self._raw.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False


def socket_of(stream: ByteStream) -> Socket:
    """Return the socket under any layers of TLS, since anyio cannot half-close a TLS stream."""
    below: object = stream
    while isinstance(below, TLSStream):
        below = below.transport_stream
    assert isinstance(below, Socket)
    return below


async def accept_forever(
    listener: socket.socket, slots: anyio.Semaphore, handle: Callable[[Socket], Awaitable[None]]
) -> None:
    """Handle each connection in a task. With no slot free, new ones wait in the backlog."""

    async def run(client: Socket) -> None:
        try:
            async with client:
                await handle(client)
        finally:
            slots.release()

    listener.setblocking(False)
    async with anyio.create_task_group() as tasks:
        while True:
            await anyio.wait_readable(listener)
            await slots.acquire()
            try:
                tasks.start_soon(run, Socket(listener.accept()[0]))
            except OSError:
                # Most likely we are out of file descriptors, until some connection ends.
                slots.release()
                await anyio.sleep(ACCEPT_RETRY_SECONDS)


async def connect(addresses: Sequence[Address], port: int) -> Socket:
    """Connect to the first address that answers.

    A network with broken IPv6 drops packets silently, so the next address is tried without
    waiting long for the last (RFC 8305, "Happy Eyeballs").
    """
    connected: list[socket.socket] = []
    errors: list[OSError] = []

    async def attempt(address: Address, failed: anyio.Event) -> None:
        try:
            connected.append(await _connect_one(address, port))
            tasks.cancel_scope.cancel()
        except OSError as error:
            errors.append(error)
            failed.set()

    try:
        async with anyio.create_task_group() as tasks:
            for address in addresses:
                failed = anyio.Event()
                tasks.start_soon(attempt, address, failed)
                with anyio.move_on_after(NEXT_ADDRESS_SECONDS):
                    await failed.wait()
        if not connected:
            raise errors[0] if errors else OSError("it has no address")
        return Socket(connected.pop(0))
    finally:
        for spare in connected:
            spare.close()


async def _connect_one(address: Address, port: int) -> socket.socket:
    raw = socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6)
    try:
        raw.setblocking(False)
        with suppress(BlockingIOError):
            raw.connect((str(address), port))
        await anyio.wait_writable(raw)
        if code := raw.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(code, os.strerror(code))
    except BaseException:
        raw.close()
        raise
    return raw


async def splice(one: ByteStream, other: ByteStream) -> None:
    """Copy bytes both ways until both have ended, passing a half-close on."""

    async def copy(source: ByteStream, sink: ByteStream) -> None:
        while True:
            try:
                data = await source.receive()
            except anyio.EndOfStream:
                await socket_of(sink).send_eof()
                return
            except STREAM_ERRORS:
                tasks.cancel_scope.cancel()
                return
            try:
                await sink.send(data)
            except STREAM_ERRORS:
                # The sink may have replied before it closed, so let the other direction finish.
                return

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(copy, one, other)
        tasks.start_soon(copy, other, one)
