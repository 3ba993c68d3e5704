"""`Session`, the public face of a session."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, Protocol

from agenthost.policy import Policy
from agenthost.session.driver import Prompt, SessionDriver
from agenthost.session.stream import Updates
from agenthost.state.turn import Permission, ToolCall, Turn
from libacp import schema as s


class Session:
    """A conversation with an agent. Get one from a `Connection`, or from `named_session`.

    Run a turn with `prompt`, or with `stream` to see its updates as they arrive. The properties
    follow what the agent reports.
    """

    def __init__(self, driver: SessionDriver) -> None:
        self._driver = driver
        self._state = driver.guard.state
        self.history: list[s.SessionUpdate] = []
        """What the agent replayed of earlier turns, when the session was continued."""

    def __repr__(self) -> str:
        return f"<Session {self.id!r} in {self.cwd}>"

    @property
    def id(self) -> str:
        """The agent's id for the session, which `Connection.continue_session` takes."""
        return self._state.id

    @property
    def cwd(self) -> Path:
        """The working folder."""
        return self._state.folders.cwd

    @property
    def turn(self) -> Turn:
        """The running turn, or the last. After a failure it holds what had arrived."""
        return self._state.turn

    @property
    def commands(self) -> list[s.AvailableCommand]:
        """The agent's slash commands."""
        return self._state.commands

    @property
    def mode(self) -> str | None:
        """The id of the current mode, or None if the agent has no modes."""
        return self._state.settings.mode

    @property
    def modes(self) -> list[str]:
        """The ids of the modes that `set_mode` accepts."""
        return self._state.settings.modes

    @property
    def model(self) -> str | None:
        """The model's id, if the agent tells it."""
        return self._state.settings.model

    @property
    def options(self) -> list[s.SessionConfigOption]:
        """The agent's configuration options, with their current values."""
        return self._state.settings.options

    @property
    def update_as_sent(self) -> dict[str, Any]:
        """Inside `Harness.on_update`, that update's JSON exactly as the agent sent it."""
        update: dict[str, Any] = self._driver.caller.remote.conn.notification_params["update"]
        return update

    def tool_call(self, call_id: str) -> ToolCall:
        """The merged state of one of this turn's tool calls."""
        return self._state.tool_call(call_id)

    async def prompt(self, prompt: Prompt, *, collect: bool = True) -> Turn:
        """Send a prompt, and return the turn when the agent has answered.

        `prompt` is text, or a list of texts and content blocks. If a turn is running, this one
        waits for it. Cancelling the calling task cancels the turn. Raises `AgentError` if the agent
        answers with an error, and `AgentFailed` if it dies.

        With `collect=False` the reply's text is not stored, which saves memory if a harness already
        handles it as it arrives.
        """
        return await self._driver.prompt(prompt, collect=collect)

    def stream(
        self, prompt: Prompt, *, collect: bool = False
    ) -> AbstractAsyncContextManager[Updates]:
        """Send a prompt, and iterate over the turn's updates.

        Use it as `async with session.stream(prompt) as updates`, with `async for` inside. Leaving
        the block early cancels the turn. The outcome is `updates.turn`, which has the reply's text
        only with `collect`.
        """
        return self._driver.stream(prompt, collect=collect)

    async def cancel(self) -> None:
        """Cancel the running turn. It ends as `cancelled`, even if the agent ignores this."""
        await self._driver.cancel()

    async def set_mode(self, mode: str) -> None:
        """Switch to a mode, given by its id or its name.

        Raises `BadRequest` if there is no such mode, or if the policy denies `switch_mode` and the
        agent is not known to ask in that mode.
        """
        await self._driver.change_as_user(self._state.settings.mode_change(mode))

    async def set_option(self, option: str, value: str | bool) -> None:
        """Set one of `options`, named by its id or by its category, such as `model`."""
        await self._driver.change_as_user(self._state.settings.option_change(option, value))

    async def close(self) -> None:
        """End the session's turn and terminals, and let the agent free it, if it can."""
        await self._driver.close()


class Watcher(Protocol):
    """What a session needs of a `Harness`."""

    policy: Policy
    _takes_joined_chunks: bool

    def on_permission(self, session: Session, permission: Permission) -> None: ...
    def on_unasked(self, session: Session, call: ToolCall) -> None: ...


def driver_of(session: Session) -> SessionDriver:
    """For agenthost itself: the part of a session that is not public."""
    return session._driver
