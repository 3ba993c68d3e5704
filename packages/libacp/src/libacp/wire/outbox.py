"""The frames that were sent and not yet written."""

from collections.abc import Callable

import anyio
from anyio.abc import ByteSendStream, TaskGroup

from libacp.errors import AcpError
from libacp.pipes import PipeStream

_HIGH_WATER_BYTES = 64 * 1024
_WRITE_ERRORS = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError, AcpError)


class Outbox:
    """Takes a frame without waiting, so no cancellation can leave half of one on the wire.

    A pipe with room is written at once. A task exists only while there is something left over.
    """

    def __init__(
        self, stream: ByteSendStream, tasks: TaskGroup, on_broken: Callable[[], None]
    ) -> None:
        self._stream = stream
        self._send_nowait = stream.send_nowait if isinstance(stream, PipeStream) else None
        self._tasks = tasks
        self._on_broken = on_broken
        self._queue: list[bytes] = []
        self._unwritten = 0
        self.emptied: anyio.Event | None = None
        self.closed = False

    @property
    def congested(self) -> bool:
        return self._unwritten > _HIGH_WATER_BYTES

    def post(self, frame: bytes) -> None:
        if self.closed:
            return
        if self.emptied is None:
            if self._send_nowait:
                try:
                    frame = frame[self._send_nowait(frame) :]
                except _WRITE_ERRORS:
                    self._break()
                    return
                if not frame:
                    return
            self.emptied = anyio.Event()
            self._tasks.start_soon(self._write_queue, self.emptied)
        self._queue.append(frame)
        self._unwritten += len(frame)

    async def flush(self) -> None:
        """Wait until all is written, or cannot be."""
        if self.emptied is not None:
            await self.emptied.wait()

    async def drain(self) -> None:
        """Like `flush`, but nothing is queued when this returns, so a close loses no frame."""
        while self.emptied is not None and not self.closed:
            await self.emptied.wait()

    def close(self) -> None:
        self.closed = True
        self._queue.clear()
        if self.emptied is not None:
            self.emptied.set()

    async def _write_queue(self, emptied: anyio.Event) -> None:
        try:
            while self._queue:
                batch = b"".join(self._queue)
                self._queue.clear()
                await self._stream.send(batch)
                self._unwritten -= len(batch)
        except _WRITE_ERRORS:
            self._break()
        finally:
            self.emptied = None
            emptied.set()

    def _break(self) -> None:
        if not self.closed:
            self.close()
            self._on_broken()
