"""Creates terminals in the client, and releases each one even if its caller is cancelled."""

from contextlib import suppress

import anyio
from anyio.abc import TaskGroup

from libacp import AcpError, RemoteClient
from libacp import schema as s

_RELEASE_SECONDS = 0.3


class ClientTerminals:
    def __init__(self, client: RemoteClient, session_id: str, tasks: TaskGroup) -> None:
        self._client = client
        self._session_id = session_id
        self._tasks = tasks

    async def create(self, request: s.CreateTerminalRequest) -> str:
        """Create a terminal, and return its id.

        The request runs in another task. If the caller is cancelled, the client may still create
        the terminal, and we need the id in its answer to release it.
        """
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

    async def release(self, *terminal_ids: str) -> None:
        """Release terminals, even after a cancel.

        The wait for the answers is short. The requests run in other tasks, so that giving up the
        wait does not cancel them.
        """
        answers = {terminal_id: anyio.Event() for terminal_id in terminal_ids}

        async def ask(terminal_id: str) -> None:
            request = s.ReleaseTerminalRequest(session_id=self._session_id, terminal_id=terminal_id)
            with suppress(AcpError):
                await self._client.release_terminal(request)
            answers[terminal_id].set()

        for terminal_id in terminal_ids:
            self._tasks.start_soon(ask, terminal_id)
        with anyio.move_on_after(_RELEASE_SECONDS, shield=True):
            for answered in answers.values():
                await answered.wait()
