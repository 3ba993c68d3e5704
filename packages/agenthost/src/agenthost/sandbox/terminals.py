"""Runs commands at a `Site`: with its variables, and in its sandbox if it has one."""

import os
import shutil
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from anyio.abc import TaskGroup

from agenthost.errors import BadRequest
from agenthost.local.folders import PathLike
from agenthost.local.terminals import Supervising, Terminals
from agenthost.sandbox.site import Site
from agenthost.threads import in_thread
from libacp import RpcError, background_tasks

if TYPE_CHECKING:
    from agenthost.sandbox.obstacles import Obstacle
    from agenthost.sandbox.sandbox import Sandbox

OUTPUT_BYTES = 64 * 1024


class SiteTerminals(Terminals):
    """Terminals that inherit `env`, and run in `sandbox` if one is given."""

    def __init__(self, tasks: TaskGroup, env: Mapping[str, str], sandbox: "Sandbox | None") -> None:
        super().__init__(tasks)
        self._env, self._sandbox = env, sandbox

    async def start(
        self, command: str | Sequence[str], cwd: Path, chosen: Mapping[str, str], limit: int | None
    ) -> str:
        """Start a shell line or an argv, with the variables that were `chosen` for it."""
        if isinstance(command, str):
            command = [find_bash(self._env) or "/bin/sh", "-c", command]
        env = self._sandbox.inside(self._env) if self._sandbox else self._env
        return await self.create(list(command), cwd, {**env, **chosen}, limit)

    def _supervise(self, argv: Sequence[str], cwd: PathLike, env: Mapping[str, str]) -> Supervising:
        if self._sandbox:
            return self._sandbox.commands.supervise(argv, cwd, env)
        return super()._supervise(argv, cwd, env)


def find_bash(env: Mapping[str, str]) -> str | None:
    """We prefer bash, since models write `source x` or `[[ … ]]`, and /bin/sh is often dash."""
    return shutil.which("bash", path=os.defpath) or shutil.which("bash", path=env.get("PATH"))


@dataclass(frozen=True)
class Finished:
    """A shell line that has run. `output` is the last `OUTPUT_BYTES` of its stdout and stderr."""

    exit_code: int
    output: str
    obstacles: "Sequence[Obstacle]" = ()
    """If it failed in a sandbox, what its output suggests that the sandbox kept from it."""


async def run_line(
    site: Site, line: str | Sequence[str], on_blocked: Callable[[str], None]
) -> Finished:
    """Run a shell line, or an argv, in the site's working folder. Then end all it started."""
    async with AsyncExitStack() as stack:
        sandbox = None
        if site.view:
            sandbox = await _open_sandbox_of(site, stack)
            sandbox.on_blocked = on_blocked
        tasks = await stack.enter_async_context(background_tasks())
        terminals = SiteTerminals(tasks, site.env, sandbox)
        try:
            terminal = terminals.get(await terminals.start(line, site.folders[0], {}, OUTPUT_BYTES))
        except RpcError as error:
            raise BadRequest(error.message) from None
        ended = await terminal.wait()
        await terminals.release_all()
    # Report death by a signal as a shell does: 128 plus the signal's number.
    code = ended.exit_code if not ended.signal else 128 + getattr(signal, ended.signal, 0)
    output = terminal.output().output
    return Finished(code or 0, output, sandbox.obstacles_in(output) if sandbox and code else ())


async def _open_sandbox_of(site: Site, stack: AsyncExitStack) -> "Sandbox":
    from agenthost.sandbox.egress import Network
    from agenthost.sandbox.sandbox import open_sandbox

    network = None if site.hosts is None else Network(site.hosts, site.keys, site.users_env)
    view = await in_thread(partial(site.view_for, site.env))
    return await stack.enter_async_context(open_sandbox(site, view, network))
