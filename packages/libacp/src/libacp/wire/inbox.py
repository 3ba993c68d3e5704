"""The lines that were read and not yet handled."""

from collections import deque
from collections.abc import Callable, Collection

import anyio
from anyio.abc import ByteReceiveStream

from libacp.errors import AcpError, ConnectionClosed, LimitExceeded
from libacp.wire.framing import Framer
from libacp.wire.limits import Limits, size

_READ_BYTES = 64 * 1024
_LINE_OVERHEAD = 40
_IDLE_LOOKS = 3
_LOOK_SECONDS = 0.05


class Inbox:
    """Reads only when asked to, so a slow consumer slows the sender."""

    def __init__(
        self,
        stream: ByteReceiveStream,
        limits: Limits,
        peer: str,
        screen: Callable[[list[bytes]], list[bytes]],
    ) -> None:
        self._stream = stream
        self._limits = limits
        self._peer = peer
        self._screen = screen
        self._framer = Framer(limits.message_bytes)
        self._read_done: anyio.Event | None = None
        self._at_most_buffered = 0
        self.lines: deque[bytes] = deque()
        self.reading = False
        self.reads = 0
        self.end: AcpError | None = None
        self.unfinished: bytes | None = None

    async def read(self) -> None:
        """Wait for one read, by this task or by another. Sets `end` after the last."""
        if self.reading:
            self._read_done = self._read_done or anyio.Event()
            await self._read_done.wait()
            return
        self.reading = True
        self.reads += 1
        try:
            lines = self._framer.feed(await self._stream.receive(_READ_BYTES))
        except (anyio.EndOfStream, anyio.ClosedResourceError):
            lines = self._ended(ConnectionClosed(f"{self._peer} closed the connection"))
        except (anyio.BrokenResourceError, OSError) as error:
            cause = error.__cause__ or error
            lines = self._ended(ConnectionClosed(f"the connection to {self._peer} broke: {cause}"))
        except AcpError as error:
            lines = self._ended(error)
        finally:
            self.reading = False
            if self._read_done:
                self._read_done.set()
                self._read_done = None
        if self._framer.overflowed:
            limit = f"{size(self._limits.message_bytes)}; {self._limits.advice}"
            self.end = LimitExceeded(f"{self._peer} sent a line past the message limit of {limit}")
        lines = self._screen(lines)
        self._at_most_buffered += _weight(lines)
        self.lines.extend(lines)

    async def read_ahead(self) -> AcpError:
        """Keep reading while nothing is handled. Returns the reason that it cannot go on."""
        while self.end is None:
            if self._is_full():
                return LimitExceeded(
                    f"{self._peer} sent more than the buffer limit of "
                    f"{size(self._limits.buffered_bytes)} while a notification handler waited "
                    "for it; make that call outside the handler"
                )
            await self.read()
        return self.end

    async def wait_until_drained(self, on_stall: Callable[[], None]) -> None:
        """Return once what the peer had already sent is handled, whether or not it sends more.

        `on_stall` is called while lines queue behind a handler that waits for the peer.
        """
        last_read = self.reads + self._limits.buffered_bytes // _READ_BYTES + _IDLE_LOOKS
        idle_looks = 0
        # One look could fall on the instant in which a busy reader takes its next bytes.
        while idle_looks < _IDLE_LOOKS and self.reads <= last_read:
            await anyio.sleep(_LOOK_SECONDS)
            if self.reading and self.lines:
                on_stall()
            elif self.reading:
                idle_looks += 1

    def _is_full(self) -> bool:
        # Handling a line does no accounting, so recount, but only when it could matter.
        if self._at_most_buffered > self._limits.buffered_bytes:
            self._at_most_buffered = _weight(self.lines)
        return self._at_most_buffered > self._limits.buffered_bytes

    def _ended(self, reason: AcpError) -> list[bytes]:
        self.end = reason
        last = self.unfinished = self._framer.take_partial()
        return [last] if last else []


def _weight(lines: Collection[bytes]) -> int:
    return sum(map(len, lines)) + _LINE_OVERHEAD * len(lines)
