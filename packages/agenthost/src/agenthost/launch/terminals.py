"""Commands that run where the agent does: with its terminals' environment, and in its sandbox."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from anyio.abc import TaskGroup

from agenthost.local.folders import PathLike
from agenthost.local.terminals import Supervising, Terminals

if TYPE_CHECKING:
    from agenthost.launch.sandbox.enclosure import Enclosure


class AgentTerminals(Terminals):
    """Terminals that run in the agent's environment and, if it has one, in its sandbox."""

    def __init__(
        self, tasks: TaskGroup, env: Mapping[str, str], enclosure: "Enclosure | None"
    ) -> None:
        super().__init__(tasks)
        self._env, self._enclosure = env, enclosure

    async def start(
        self, command: str | Sequence[str], cwd: Path, chosen: Mapping[str, str], limit: int | None
    ) -> str:
        """Start a shell line or an argv, with the variables that the agent has `chosen` for it."""
        argv = [self._shell(), "-c", command] if isinstance(command, str) else list(command)
        inside = self._enclosure.env if self._enclosure else {}
        return await self.create(argv, cwd, {**self._env, **inside, **chosen}, limit)

    def _supervise(self, argv: Sequence[str], cwd: PathLike, env: Mapping[str, str]) -> Supervising:
        if self._enclosure:
            return self._enclosure.commands.supervise(argv, cwd, env)
        return super()._supervise(argv, cwd, env)

    def _shell(self) -> str:
        """Prefer bash, since models write `source x` or `[[ … ]]`, and /bin/sh is often dash."""
        return (
            shutil.which("bash", path=os.defpath)
            or shutil.which("bash", path=self._env.get("PATH"))
            or "/bin/sh"
        )
