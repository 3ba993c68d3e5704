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

from libacp.asyncio_reader import AsyncioReader

# The most that Linux lets a pipe hold.
_PIPE_BYTES = 1024 * 1024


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
        self._fast: AsyncioReader | None = None

    async def receive(self, max_bytes: int = 65536) -> bytes:
        if self._waits and self._fast is None:
            self._fast = AsyncioReader.on_asyncio(self._fd)
        fast = self._fast
        if fast is not None and self._waits and not fast.has_read:
            await fast.wait(max_bytes)
        data = fast.take(max_bytes) if fast and fast.has_read else await self._read(max_bytes)
        if not data:
            raise anyio.EndOfStream
        return data

    async def _read(self, max_bytes: int) -> bytes:
        while True:
            if self._waits:
                # `stop_waiting` and `close` wake us with this error.
                with suppress(anyio.ClosedResourceError):
                    await anyio.wait_readable(self._fd)
            else:
                await checkpoint()
            if self._fd < 0:
                raise anyio.ClosedResourceError
            with suppress(BlockingIOError):
                return os.read(self._fd, max_bytes) if self._waits else self._read_rest(max_bytes)

    def _read_rest(self, max_bytes: int) -> bytes:
        if self._bytes_left is None:
            return os.read(self._fd, max_bytes)
        data = os.read(self._fd, min(max_bytes, self._bytes_left))
        self._bytes_left -= len(data)
        return data

    def receive_nowait(self) -> bytes:
        """What the pipe holds now."""
        data = self._fast.take(_PIPE_BYTES) if self._fast and self._fast.has_read else b""
        if self._fd >= 0:
            os.set_blocking(self._fd, False)
            with suppress(BlockingIOError):
                data += os.read(self._fd, _PIPE_BYTES)
        return data

    def stop_waiting(self) -> None:
        """End the stream after what the pipe holds now, even if some process still writes to it."""
        if self._fd >= 0:
            held = fcntl.ioctl(self._fd, termios.FIONREAD, bytes(4))
            self._bytes_left = int.from_bytes(held, sys.byteorder)
            self._wake()

    def close(self) -> None:
        if self._fd >= 0:
            self._wake()
            os.close(self._fd)
            self._fd = -1

    def _wake(self) -> None:
        self._waits = False
        if self._fast is not None:
            self._fast.stop()
        else:
            anyio.notify_closing(self._fd)

    async def aclose(self) -> None:
        self.close()


class PipeStream(ByteStream):
    """Owns one descriptor for each direction."""

    def __init__(self, read_fd: int, write_fd: int) -> None:
        self._reader = PipeReader(read_fd)
        self._write_fd = write_fd
        self._write_error: OSError | None = None
        # A terminal stays blocking, since the user's shell shares that setting.
        if _is_pipe(write_fd):
            os.set_blocking(write_fd, False)
        is_socket = stat.S_ISSOCK(os.fstat(write_fd).st_mode)
        self._is_one_socket = is_socket and os.path.sameopenfile(read_fd, write_fd)

    async def receive(self, max_bytes: int = 65536) -> bytes:
        """Read what has arrived, or wait for some."""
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
            self._write_error = error
            raise anyio.BrokenResourceError from error

    async def send(self, item: bytes) -> None:
        """Write all of `item`, waiting while the pipe is full."""
        await checkpoint()
        rest = memoryview(item)
        while rest := rest[self.send_nowait(rest) :]:
            await anyio.wait_writable(self._write_fd)

    async def send_eof(self) -> None:
        """Close the output. The input can still be read."""
        self._close_output()

    async def aclose(self) -> None:
        """Close both directions."""
        self.close()

    def close(self) -> None:
        """Close both directions, from code that cannot wait."""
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
