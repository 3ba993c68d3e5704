"""This process's stdin and stdout, as a stream that tells its end and can be made to misbehave."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from anyio.abc import ByteStream
from anyio.lowlevel import checkpoint

from libacp import stdio

# Without a pause the bytes would gather in the pipe, and be read as one.
_BETWEEN_BYTES_SECONDS = 0.0005


class Wire(ByteStream):
    """Takes stdin and stdout for good. `output_fd` is for a child that is to hold stdout open."""

    def __init__(self) -> None:
        output_fd = os.dup(1)
        # One stream for each direction, since a script may close either alone.
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        self._input = stdio()
        os.dup2(output_fd, 1)
        self._output = stdio()
        self.output_fd: int | None = output_fd
        self.prefix = b""
        self.line_end = b"\n"
        self.bytewise = False
        self.broken = False
        self.input_ended = anyio.Event()
        self._writing = anyio.Lock()
        self._held: list[bytes] = []
        self._holders = 0
        self._at_line_start = True
        self._reading = True
        self._input_closed = False
        self._drained = False
        self._read = anyio.CancelScope()

    async def receive(self, max_bytes: int = 65536) -> bytes:
        while not self._drained:
            with anyio.CancelScope() as self._read:
                if not self._reading or self._input_closed:
                    await anyio.sleep_forever()
                try:
                    return await self._input.receive(max_bytes)
                except (anyio.EndOfStream, OSError):
                    # So that even an unfinished last line is handled before the end is told.
                    self._drained = True
                    return b"\n"
        await checkpoint()
        self.input_ended.set()
        raise anyio.EndOfStream

    def set_reading(self, reading: bool) -> None:
        self._reading = reading
        self._read.cancel()

    async def close_input(self) -> None:
        self._input_closed = True
        self._read.cancel()
        await self._input.aclose()

    async def send(self, item: bytes) -> None:
        self._held.append(self._styled(item))
        await self._write_held()

    @asynccontextmanager
    async def one_write(self) -> AsyncIterator[None]:
        self._holders += 1
        try:
            yield
        finally:
            self._holders -= 1
        await self._write_held()

    async def send_eof(self) -> None:
        async with self._writing:
            if self.output_fd is not None:
                os.close(self.output_fd)
                self.output_fd = None
            await self._output.aclose()

    async def aclose(self) -> None:
        await self.close_input()
        await self.send_eof()

    def _styled(self, data: bytes) -> bytes:
        prefix, line_end = self.prefix, self.line_end
        first = prefix if self._at_line_start else b""
        self._at_line_start = data.endswith(b"\n")
        if not prefix and line_end == b"\n":
            return data
        body = data.removesuffix(b"\n").replace(b"\n", line_end + prefix)
        return first + body + (line_end if self._at_line_start else b"")

    async def _write_held(self) -> None:
        async with self._writing:
            if self._holders:
                return
            data = b"".join(self._held)
            self._held.clear()
            try:
                if self.output_fd is not None:
                    await self._write(data)
            except anyio.BrokenResourceError:
                self.broken = True

    async def _write(self, data: bytes) -> None:
        if not self.bytewise:
            await self._output.send(data)
            return
        for byte in data:
            await self._output.send(bytes([byte]))
            await anyio.sleep(_BETWEEN_BYTES_SECONDS)
