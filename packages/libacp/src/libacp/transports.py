"""The streams that an agent is served on: this process's stdio, or memory."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import anyio
from anyio.abc import ByteStream
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from libacp.pipes import PipeStream


def stdio() -> ByteStream:
    """Take this process's stdin and stdout for the protocol, for good.

    From here on, whatever a library or a child prints goes to stderr, and stdin reads as empty.
    """
    stream = PipeStream(os.dup(0), os.dup(1))
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    os.dup2(2, 1)
    sys.stdout.flush()
    return stream


@contextmanager
def checked_stdio() -> Iterator[ByteStream]:
    """`stdio`, which raises `OSError` after the block if stdout failed, as on a full disk.

    A connection takes any failed write for a peer that has left, and so ends without an error.
    """
    stream = stdio()
    assert isinstance(stream, PipeStream)
    yield stream
    if (error := stream._write_error) and not isinstance(error, ConnectionError):
        raise OSError(error.errno, f"cannot write to stdout: {error.strerror}") from error


def memory_pair() -> tuple[ByteStream, ByteStream]:
    """Two connected streams, for a client and an agent in one process."""
    left_send, left_receive = anyio.create_memory_object_stream[bytes](1)
    right_send, right_receive = anyio.create_memory_object_stream[bytes](1)
    return _MemoryStream(left_send, right_receive), _MemoryStream(right_send, left_receive)


class _MemoryStream(ByteStream):
    def __init__(
        self, send: MemoryObjectSendStream[bytes], receive: MemoryObjectReceiveStream[bytes]
    ) -> None:
        self._send = send
        self._receive = receive
        self._unread = memoryview(b"")

    async def receive(self, max_bytes: int = 65536) -> bytes:
        while not self._unread:
            self._unread = memoryview(await self._receive.receive())
        data, self._unread = self._unread[:max_bytes], self._unread[max_bytes:]
        return bytes(data)

    async def send(self, item: bytes) -> None:
        await self._send.send(item)

    async def send_eof(self) -> None:
        self._send.close()

    async def aclose(self) -> None:
        self._send.close()
        self._receive.close()
