"""A client's duty when it cancels a turn: to answer its permission requests with `cancelled`.

An agent may wait for those answers before it ends the turn, and the handler may be waiting for a
person who has gone. See "Cancellation" on the specification's page prompt-turn.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

import anyio

from libacp import schema as s
from libacp.wire.pending import Pending


class OpenTurns:
    """Each session's prompts that await an answer, and its running permission handlers."""

    def __init__(self) -> None:
        self._prompts: list[tuple[str, Pending[Any]]] = []
        self._cancelled: list[tuple[str, Pending[Any]]] = []
        self._questions: dict[anyio.CancelScope, str] = {}

    def begin(self, session_id: str, answer: Pending[Any]) -> None:
        self._prompts = [prompt for prompt in self._prompts if not prompt[1].done]
        self._prompts.append((session_id, answer))

    def cancel(self, session_id: str) -> None:
        self._cancelled = [
            prompt
            for prompt in self._prompts
            if prompt[0] == session_id or prompt in self._cancelled
        ]
        for scope, asking in self._questions.items():
            if asking == session_id:
                scope.cancel()

    async def ask(
        self,
        handler: Callable[[s.RequestPermissionRequest], Awaitable[s.RequestPermissionResponse]],
        request: s.RequestPermissionRequest,
    ) -> s.RequestPermissionResponse:
        """Run the client's handler, until it answers or the session's turn is cancelled."""
        with anyio.CancelScope() as scope:
            # A request may cross our cancel on the wire. The handler sees it, but cannot wait.
            if any(id_ == request.session_id and not turn.done for id_, turn in self._cancelled):
                scope.cancel()
            self._questions[scope] = request.session_id
            try:
                response = await handler(request)
            finally:
                del self._questions[scope]
        if scope.cancel_called:
            return s.RequestPermissionResponse(outcome=s.CancelledPermissionOutcome())
        return response
