"""Commands that run where the agent does: with its terminals' environment, and in its sandbox."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from anyio.abc import TaskGroup

from agenthost.local.terminals import Terminals

if TYPE_CHECKING:
    from agenthost.launch.sandbox.jail import Jail

# bubblewrap ties itself to our life only once it is up. A greeting shows that it is, and if we
# have died meanwhile, writing that fails and the command never runs.
_GREETER = ("/bin/sh", "-c", 'printf "\\0" && exec "$@"', "sh")


class AgentTerminals(Terminals):
    def __init__(self, tasks: TaskGroup, env: Mapping[str, str], jail: "Jail | None") -> None:
        super().__init__(tasks)
        self._env, self._jail = env, jail
        self._greets = jail is not None

    async def start(
        self, command: str | Sequence[str], cwd: Path, chosen: Mapping[str, str], limit: int | None
    ) -> str:
        """Start a shell line or an argv, with the variables that the agent has `chosen` for it."""
        argv = [self._shell(), "-c", command] if isinstance(command, str) else list(command)
        if self._jail:
            argv, chosen = self._jail.wrap([*_GREETER, *argv], cwd, chosen), self._jail.env
        return await self.create(argv, cwd, {**self._env, **chosen}, limit)

    def _shell(self) -> str:
        """Models write for bash, as in `source x` or `[[ … ]]`, and /bin/sh is often dash."""
        return (
            shutil.which("bash", path=os.defpath)
            or shutil.which("bash", path=self._env.get("PATH"))
            or "/bin/sh"
        )
