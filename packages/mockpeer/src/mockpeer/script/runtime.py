"""What the interpreters of one script share: its connection, and what it has saved."""

from typing import Any

import anyio
from anyio.abc import TaskGroup

from libacp import Conn, Limits
from mockpeer.errors import ClientLeft
from mockpeer.script.callbacks import Callbacks
from mockpeer.variables import Settings
from mockpeer.wire import Wire

# Room for an answer that is past a client's own limit.
_LIMITS = Limits(message_bytes=512 * 1024 * 1024)


class Runtime:
    def __init__(self, wire: Wire, settings: Settings, tasks: TaskGroup) -> None:
        self.wire = wire
        self.settings = settings
        self.tasks = tasks
        self.saved: dict[str, Any] = {}
        self.callbacks = Callbacks(self.saved)
        self.conn = Conn(
            wire, peer="the client", tap=self.callbacks.tap, limits=_LIMITS, linger=float("inf")
        )
        self.folders: dict[str, Any] = {}
        self.latest_session = "session-1"
        self.default_turns = 0
        self._waits: set[anyio.CancelScope] = set()

    async def wait(self, event: anyio.Event) -> None:
        """Wait for the client's doing, or raise `ClientLeft` at the end of stdin."""
        if not self.wire.input_ended.is_set():
            with anyio.CancelScope() as scope:
                self._waits.add(scope)
                try:
                    await event.wait()
                finally:
                    self._waits.remove(scope)
        if not event.is_set():
            raise ClientLeft

    def end_waits(self) -> None:
        for scope in self._waits:
            scope.cancel()
