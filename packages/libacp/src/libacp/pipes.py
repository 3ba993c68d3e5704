"""Byte streams on file descriptors, read and written directly: no thread and no buffer between."""

import os
import stat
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
                data = os.read(self._fd, max_bytes)
            except BlockingIOError:
                if self._waits:
                    continue
                data = b""
            if not data:
                raise anyio.EndOfStream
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
        """End the stream once the pipe is empty, even if some process still holds it open."""
        if self._fd >= 0:
            self._waits = False
            os.set_blocking(self._fd, False)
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
            os.close(self._write_fd)
            self._write_fd = -1
