"""Turns connections away when the process has no file descriptor left.

A connection that cannot be accepted stays in the kernel's queue, so the event loop would retry
forever, logging a traceback each time. We keep one descriptor in reserve, and free it briefly to
accept that connection and close it.
"""

import errno
import logging
import math
import os
import socket
import time
from contextlib import suppress
from typing import Any

_SHORTAGES = (errno.EMFILE, errno.ENFILE)
_WARNING_SECONDS = 60

log = logging.getLogger("agenthost")


class ListeningSocket(socket.socket):
    """A listening socket with a reserve descriptor. It takes ownership of `bound`."""

    def __init__(self, bound: socket.socket) -> None:
        super().__init__(fileno=bound.detach())
        self._warned = -math.inf
        self._reserve: list[int] = []
        self._refill()

    def accept(self) -> tuple[socket.socket, Any]:
        try:
            return super().accept()
        except OSError as error:
            if error.errno not in _SHORTAGES:
                raise
            self._turn_away(error)
            # asyncio treats this error as a client that left, and keeps accepting.
            raise ConnectionAbortedError from error

    def _turn_away(self, shortage: OSError) -> None:
        self._release()
        with suppress(OSError):
            super().accept()[0].close()
        self._refill()
        if time.monotonic() - self._warned > _WARNING_SECONDS:
            self._warned = time.monotonic()
            log.warning("turning connections away: %s; raise `ulimit -n`", shortage.strerror)

    def close(self) -> None:
        self._release()
        super().close()

    def _refill(self) -> None:
        with suppress(OSError):
            self._reserve.append(os.open(os.devnull, os.O_RDONLY))

    def _release(self) -> None:
        while self._reserve:
            os.close(self._reserve.pop())


def trio_listener(bound: ListeningSocket) -> Any:
    """Wrap the socket for trio, whose own listener does not accept a subclass of `socket`."""
    import trio

    bound.setblocking(False)

    class Acceptor(trio.abc.Listener[trio.SocketStream]):
        socket = bound

        async def accept(self) -> trio.SocketStream:
            while True:
                await trio.lowlevel.wait_readable(bound)
                with suppress(BlockingIOError, ConnectionError):
                    return trio.SocketStream(trio.socket.from_stdlib_socket(bound.accept()[0]))

        async def aclose(self) -> None:
            bound.close()

    return Acceptor()
