"""A request whose answer is decided outside the handler that `Conn` runs for it."""

from typing import Any

import anyio

from libacp import RpcError


class OwedAnswer:
    def __init__(self) -> None:
        self._outcome: Any = None
        self._decided = anyio.Event()
        self._posted = anyio.Event()

    @property
    def given(self) -> bool:
        return self._decided.is_set()

    async def give(self, outcome: Any) -> None:
        """Answer with a result or an `RpcError`, and wait until it has its place on the wire."""
        self._outcome = outcome
        self._decided.set()
        await self._posted.wait()

    async def handle(self) -> Any:
        """The handler's body. `Conn` posts its outcome before any other task runs."""
        try:
            await self._decided.wait()
        finally:
            self._posted.set()
        if isinstance(self._outcome, RpcError):
            raise self._outcome
        return self._outcome
