"""Sets up a sandbox, starts the agent in it, and holds our handles on it while it runs."""

import logging
import os
import shutil
import socket
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio.abc import UNIXSocketStream

from agenthost.errors import SandboxError
from agenthost.launch.delegation import find_delegates, hand_over
from agenthost.launch.launch import Launch
from agenthost.launch.profiles.profile import profile_for
from agenthost.launch.sandbox.inside_commands import InsideCommands
from agenthost.launch.sandbox.jail import Jail
from agenthost.launch.sandbox.kept_files import KeptFiles, warn_of_thrown_away
from agenthost.launch.sandbox.needs import Needs
from agenthost.patches.watch import OUR_MOUNTS
from libacp import acpexec, background_tasks
from libacp.toolkit import temporary_folder

if TYPE_CHECKING:
    from agenthost.launch.sandbox.egress import Egress

_MOST_DESCRIPTORS = 250
_HELPER = {
    OUR_MOUNTS / "inside.py": Path(__file__).with_name("inside.py"),
    OUR_MOUNTS / "acpexec": Path(acpexec.__file__).parent,
}

log = logging.getLogger("agenthost")


class Enclosure:
    """A running sandbox. Create one with `enclose`."""

    jail: Jail
    env: dict[str, str]
    """What every process inside needs added to its environment."""
    root: int
    """A descriptor of the sandbox's `/`, through which we serve the agent's file calls."""
    commands: InsideCommands

    def __init__(self) -> None:
        self.on_blocked: Callable[[str], None] = _warn_of_blocked
        """Called with each `HOST:PORT` that the closed network blocks."""
        self._egress: Egress | None = None

    def start_is_over(self) -> None:
        """Call this before the first prompt, to block the hosts that only the start needed."""
        if self._egress:
            self._egress.close_registries()

    def forget_blocked(self) -> None:
        """Make `on_blocked` report each host again, for the next job of a kept agent."""
        if self._egress:
            self._egress.proxy.forget_blocked()

    async def _open(
        self, launch: Launch, env: Mapping[str, str], stack: AsyncExitStack, *, with_agent: bool
    ) -> acpexec.AgentProcess:
        cwd = launch.start_folder or Path()
        _require_startable(launch.command, cwd)
        delegates = await find_delegates(launch)
        agents = [launch, *(replace(launch, agent=a, profile=profile_for(a)) for a in delegates)]
        needs, temp = Needs(launch, agents), stack.enter_context(temporary_folder())
        needs.view.extras |= _HELPER
        # Entered before the task group, so that the sockets close only after their tasks end.
        descriptors = stack.enter_context(ExitStack())
        isolation, tasks = launch.isolation, await stack.enter_async_context(background_tasks())
        layers = isolation.layers if isolation else temp / "layers"
        if isolation and with_agent:
            env = {name: value for agent in agents[1:] for name, value in _known(agent)} | dict(env)
            (kept := KeptFiles(agents, layers)).refresh_logins()
            stack.callback(kept.save_all)
            tasks.start_soon(kept.keep_saving_logins)
        self.jail = await anyio.to_thread.run_sync(Jail, needs.view, temp / "tmp", layers)
        if isolation and with_agent and not launch.profile:
            stack.callback(warn_of_thrown_away, launch, self.jail.layers, needs.view.hidden)
        self.env = self.jail.env | needs.cache_variables(self.jail, {**env, **needs.env})
        self.env |= needs.env
        if needs.view.offline:
            from agenthost.launch.sandbox.egress import Egress

            self._egress = Egress(agents, env, lambda host: self.on_blocked(host))
            self.env |= self._egress.env
            # If `--pass-env` names a key, terminals inherit it. Give them the placeholder too.
            self.env |= {
                k: v for k, v in self._egress.agent_env.items() if k in launch.inherited_env
            }
            env = {**env, **self._egress.agent_env}
        env = {**env, **self.env} if with_agent else {**launch.inherited_env, **self.env}
        if with_agent and (delegates or needs.runs_a_chain):
            env |= hand_over(delegates, temp / "tmp")
        command = launch.command if with_agent else [shutil.which("cat", path=os.defpath) or "cat"]
        process, listeners = await self._start(command, cwd, env, stack)
        descriptors.callback(os.close, self.root)
        for listener in listeners:
            assert self._egress is not None
            self._egress.serve(descriptors.enter_context(listener), tasks)
        return process

    async def _start(
        self, command: Sequence[str], cwd: Path, env: Mapping[str, str], stack: AsyncExitStack
    ) -> tuple[acpexec.AgentProcess, list[socket.socket]]:
        """Run `inside.py` under bubblewrap, and receive its root folder and listening sockets."""
        ours, theirs = socket.socketpair()
        with theirs:
            helper = await stack.enter_async_context(await UNIXSocketStream.from_socket(ours))
            python = [os.path.realpath(sys.executable), "-I", "-S", str(OUR_MOUNTS / "inside.py")]
            addresses = self._egress.addresses if self._egress else ""
            line = self.jail.wrap([*python, str(theirs.fileno()), addresses, *command], cwd)
            spawning = acpexec.spawn(line, env=env, pass_fds=[theirs.fileno()])
            process = await stack.enter_async_context(spawning)
        try:
            _, (self.root, *listeners) = await helper.receive_fds(1, _MOST_DESCRIPTORS)
        except (anyio.EndOfStream, anyio.BrokenResourceError):
            with suppress(acpexec.ProcessGone):
                await process.receive()
            raise SandboxError(f"the sandbox did not start: {process.stderr_tail}") from None
        self.commands = InsideCommands(helper)
        return process, [socket.socket(fileno=descriptor) for descriptor in listeners]


@asynccontextmanager
async def enclose(
    launch: Launch, env: Mapping[str, str], *, with_agent: bool = True
) -> AsyncIterator[tuple[acpexec.AgentProcess, Enclosure]]:
    """Start the agent in its sandbox, with `env`."""
    enclosure = Enclosure()
    async with AsyncExitStack() as stack:
        yield await enclosure._open(launch, env, stack, with_agent=with_agent), enclosure


@asynccontextmanager
async def enclose_nothing(launch: Launch) -> AsyncIterator[Enclosure]:
    """Start the agent's sandbox without the agent, to run commands of ours, such as `--verify`."""
    async with enclose(launch, launch.env, with_agent=False) as (_, enclosure):
        enclosure.start_is_over()
        yield enclosure


def _known(delegate: Launch) -> list[tuple[str, str]]:
    """Return the user's variables that a delegate needs. `hand_over` passes its declared ones."""
    return [
        pair for pair in delegate.own_variables.items() if pair[0] not in delegate.agent.config.env
    ]


def _warn_of_blocked(host: str) -> None:
    log.warning("a connection to %s was blocked", host, extra={"hint": ("allow_host", host)})


def _require_startable(command: Sequence[str], cwd: Path) -> None:
    """Raise `SpawnFailed` for a missing program now, while we can still give a precise reason."""
    name = command[0]
    program = cwd / name
    if os.sep not in name or not os.path.exists(program):  # noqa: PTH110
        where = "" if os.sep in name else " on PATH"
        reason = f"was not found{where}; install it, or correct the command"
    elif not (program.is_file() and os.access(program, os.X_OK)):
        reason = "is not executable; check that it is a file, and `chmod +x` it"
    else:
        return
    raise acpexec.SpawnFailed(command, f"{name} {reason}")
