"""The client's terminals. Each one that is created is released, however its user ends."""

from contextlib import suppress

import anyio
from anyio.abc import TaskGroup

from libacp import AcpError, RemoteClient
from libacp import schema as s

_RELEASE_SECONDS = 0.3


class Terminals:
    def __init__(self, client: RemoteClient, session_id: str, tasks: TaskGroup) -> None:
        self._client = client
        self._session_id = session_id
        self._tasks = tasks

    async def create(self, request: s.CreateTerminalRequest) -> str:
        """Asks from another task: a cancel must not lose the id of a terminal that was made."""
        answers: list[str | AcpError] = []
        answered = anyio.Event()

        async def ask() -> None:
            try:
                answers.append((await self._client.create_terminal(request)).terminal_id)
            except AcpError as error:
                answers.append(error)
            answered.set()

        async def release_unwanted() -> None:
            await answered.wait()
            if isinstance(answers[0], str):
                await self.release(answers[0])

        self._tasks.start_soon(ask)
        try:
            await answered.wait()
        except BaseException:
            self._tasks.start_soon(release_unwanted)
            raise
        if isinstance(answers[0], AcpError):
            raise answers[0]
        return answers[0]

    async def release(self, terminal_id: str) -> None:
        """The request goes out even after a cancel, and is not withdrawn if its answer is slow."""
        request = s.ReleaseTerminalRequest(session_id=self._session_id, terminal_id=terminal_id)
        answered = anyio.Event()

        async def ask() -> None:
            with suppress(AcpError):
                await self._client.release_terminal(request)
            answered.set()

        self._tasks.start_soon(ask)
        with anyio.move_on_after(_RELEASE_SECONDS, shield=True):
            await answered.wait()
