"""Byte streams on file descriptors, read and written directly: no thread and no buffer between."""

import fcntl
import os
import socket
import stat
import sys
import termios
from contextlib import suppress

import anyio
from anyio.abc import ByteReceiveStream, ByteStream
from anyio.lowlevel import checkpoint


def _is_pipe(fd: int) -> bool:
    mode = os.fstat(fd).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


class PipeReader(ByteReceiveStream):
    """Owns a descriptor. A cancelled `receive` loses nothing."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        # A file or /dev/null is always ready, and the event loop refuses to watch it.
        self._waits = _is_pipe(fd) or os.isatty(fd)
        self._bytes_left: int | None = None

    async def receive(self, max_bytes: int = 65536) -> bytes:
        while True:
            if self._waits and self._fd >= 0:
                # `stop_waiting` and `close` wake us with this error.
                with suppress(anyio.ClosedResourceError):
                    await anyio.wait_readable(self._fd)
            else:
                await checkpoint()
            if self._fd < 0:
                raise anyio.ClosedResourceError
            try:
                data = os.read(self._fd, max_bytes) if self._waits else self._read_rest(max_bytes)
            except BlockingIOError:
                continue
            if not data:
                raise anyio.EndOfStream
            return data

    def _read_rest(self, max_bytes: int) -> bytes:
        if self._bytes_left is None:
            return os.read(self._fd, max_bytes)
        data = os.read(self._fd, min(max_bytes, self._bytes_left))
        self._bytes_left -= len(data)
        return data

    def receive_nowait(self) -> bytes:
        """What the pipe holds now."""
        if self._fd < 0:
            return b""
        os.set_blocking(self._fd, False)
        try:
            return os.read(self._fd, 1024 * 1024)
        except BlockingIOError:
            return b""

    def stop_waiting(self) -> None:
        """End the stream after what the pipe holds now, even if some process still writes to it."""
        if self._fd >= 0:
            self._waits = False
            held = fcntl.ioctl(self._fd, termios.FIONREAD, bytes(4))
            self._bytes_left = int.from_bytes(held, sys.byteorder)
            anyio.notify_closing(self._fd)

    def close(self) -> None:
        if self._fd >= 0:
            anyio.notify_closing(self._fd)
            os.close(self._fd)
            self._fd = -1

    async def aclose(self) -> None:
        self.close()


class PipeStream(ByteStream):
    """Owns one descriptor for each direction."""

    def __init__(self, read_fd: int, write_fd: int) -> None:
        self._reader = PipeReader(read_fd)
        self._write_fd = write_fd
        # A terminal stays blocking, since the user's shell shares that setting.
        if _is_pipe(write_fd):
            os.set_blocking(write_fd, False)
        is_socket = stat.S_ISSOCK(os.fstat(write_fd).st_mode)
        self._is_one_socket = is_socket and os.path.sameopenfile(read_fd, write_fd)

    async def receive(self, max_bytes: int = 65536) -> bytes:
        return await self._reader.receive(max_bytes)

    def send_nowait(self, data: bytes | memoryview) -> int:
        """Write what fits now, and return how much that was."""
        if self._write_fd < 0:
            raise anyio.ClosedResourceError
        try:
            return os.write(self._write_fd, data)
        except BlockingIOError:
            return 0
        except OSError as error:
            raise anyio.BrokenResourceError from error

    async def send(self, item: bytes) -> None:
        await checkpoint()
        rest = memoryview(item)
        while rest := rest[self.send_nowait(rest) :]:
            await anyio.wait_writable(self._write_fd)

    async def send_eof(self) -> None:
        self._close_output()

    async def aclose(self) -> None:
        self.close()

    def close(self) -> None:
        self._close_output()
        self._reader.close()

    def _close_output(self) -> None:
        if self._write_fd >= 0:
            anyio.notify_closing(self._write_fd)
            os.set_blocking(self._write_fd, True)
            if self._is_one_socket:
                # The reader keeps the socket open, so closing alone would tell the peer nothing.
                with socket.socket(fileno=self._write_fd) as duplex, suppress(OSError):
                    duplex.shutdown(socket.SHUT_WR)
            else:
                os.close(self._write_fd)
            self._write_fd = -1
