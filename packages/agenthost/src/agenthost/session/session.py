"""A conversation, as a program sees it."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, Protocol

from agenthost.policy import Policy
from agenthost.session.driver import Prompt, SessionDriver
from agenthost.session.stream import Updates
from agenthost.state.turn import Permission, ToolCall, Turn
from libacp import schema as s


class Session:
    """A conversation. Get one from a `Connection`."""

    def __init__(self, driver: SessionDriver) -> None:
        self._driver = driver
        self._state = driver.guard.state
        self.history: list[s.SessionUpdate] = []
        """What the agent replayed of earlier turns, when the session was continued."""

    def __repr__(self) -> str:
        return f"<Session {self.id!r} in {self.cwd}>"

    @property
    def id(self) -> str:
        return self._state.id

    @property
    def cwd(self) -> Path:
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
        return self._state.settings.mode

    @property
    def modes(self) -> list[str]:
        return self._state.settings.modes

    @property
    def model(self) -> str | None:
        """The model's id, if the agent tells it."""
        return self._state.settings.model

    @property
    def options(self) -> list[s.SessionConfigOption]:
        return self._state.settings.options

    @property
    def update_as_sent(self) -> dict[str, Any]:
        """Inside `Harness.on_update`: that update's JSON, with nothing mended or left out."""
        update: dict[str, Any] = self._driver.caller.remote.conn.notification_params["update"]
        return update

    def tool_call(self, call_id: str) -> ToolCall:
        """The merged state of one of this turn's tool calls."""
        return self._state.tool_call(call_id)

    async def prompt(self, prompt: Prompt, *, collect: bool = True) -> Turn:
        """Run a turn, after any that is running. Cancelling the caller cancels the turn.

        Without `collect` the text is not kept, for a harness that takes it as it comes.
        """
        return await self._driver.prompt(prompt, collect=collect)

    def stream(
        self, prompt: Prompt, *, collect: bool = False
    ) -> AbstractAsyncContextManager[Updates]:
        """Run a turn, and iterate over its updates. Leaving early cancels it.

        The result is `.turn`, which keeps the text only with `collect`.
        """
        return self._driver.stream(prompt, collect=collect)

    async def cancel(self) -> None:
        """Cancel the running turn. It ends as `cancelled`, even if the agent ignores this."""
        await self._driver.cancel()

    async def set_mode(self, mode: str) -> None:
        """Switch mode, by id or name. A policy that denies `switch_mode` refuses a looser one."""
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

    def on_permission(self, session: Session, permission: Permission) -> None: ...
    def on_unasked(self, session: Session, call: ToolCall) -> None: ...


def driver_of(session: Session) -> SessionDriver:
    """For agenthost itself: the part of a session that is not public."""
    return session._driver
