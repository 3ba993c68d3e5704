"""One end of an HTTP/1.1 connection: h11's state machine on a stream."""

import anyio
import h11
from anyio.abc import ByteStream

from agenthost.sandbox.network.failures import STREAM_ERRORS

MAX_HEAD_BYTES = 64 * 1024

PEER_ERRORS = (*STREAM_ERRORS, h11.RemoteProtocolError)

Headers = list[tuple[bytes, bytes]]


class Peer:
    """A connection to an HTTP client or server. `is_server` describes the other end, not ours."""

    def __init__(self, stream: ByteStream, *, is_server: bool) -> None:
        self.stream = stream
        self.http = h11.Connection(h11.CLIENT if is_server else h11.SERVER, MAX_HEAD_BYTES)

    async def next_event(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            await self.read()
        return event

    async def read(self) -> bool:
        """Wait for more bytes, and give them to h11. False at the end of the stream."""
        try:
            data = await self.stream.receive()
        except anyio.EndOfStream:
            data = b""
        self.http.receive_data(data)
        return bool(data)

    async def send(self, event: h11.Event) -> None:
        if data := self.http.send(event):
            try:
                await self.stream.send(data)
            except BaseException:
                # Part of a message may have gone out, so the connection must not be used again.
                self.http.send_failed()
                raise

    @property
    def unread(self) -> bytes:
        """What came after the last event, such as the first bytes of a tunnel."""
        return self.http.trailing_data[0]

    def recycle(self) -> bool:
        """Prepare for another request, and return whether the connection can be reused."""
        if self.http.our_state is h11.DONE and self.http.their_state is h11.DONE:
            self.http.start_next_cycle()
            return True
        return False
