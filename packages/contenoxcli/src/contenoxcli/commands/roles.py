"""The role of this process with respect to `--keep`, which decides what `contenox run` does.

The same command line may be parsed in the user's process and in a keeper (see `keeper/`). After
parsing, `run` calls `before_run` on the current `ROLE`, which is one of these:

- `Role`: run the job here, with an agent of its own.
- `Starter`: no keeper took the command. With `--keep`, stop so that `entry.py` can start one.
- `KeeperDied`: a keeper took the command and died. Only report that.
- `Keeper`, in `keeper/keeper.py`: take the command if it is for our session, or else decline.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agenthost.toolkit import KeptConversation

FindSession = Callable[[], tuple[str, str] | None]
"""Returns the names of a command's agent and session, or None if no keeper should run it."""


class Role:
    """The default role, in which a job starts its agent and ends it."""

    died = False
    """Whether a keeper took this command, and died. Its prompt must then not be sent again."""

    def before_run(self, find_session: FindSession, keep: float | None) -> KeptConversation | None:
        """Called once the options are parsed, before stdin is read or anything is printed.

        Returns the running agent that the job should use, or None to start a new one.
        """
        return None


class WantsKeeper(BaseException):
    """Unwinds to `entry.py` before the command has run, so that it can fork a keeper.

    It is a `BaseException`, so that no error handler on the way catches it.
    """

    def __init__(self, agent: str, session: str) -> None:
        self.agent, self.session = agent, session


class Starter(Role):
    def before_run(self, find_session: FindSession, keep: float | None) -> None:
        if keep and (names := find_session()):
            raise WantsKeeper(*names)


class KeeperDied(Role):
    died = True


ROLE: ContextVar[Role] = ContextVar("contenox.role", default=Role())  # noqa: B039
