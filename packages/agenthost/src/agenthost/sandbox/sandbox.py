"""Opens a sandbox, and holds our handles on it while it runs."""

import logging
import os
import socket
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio.abc import UNIXSocketStream

from agenthost.errors import SandboxError
from agenthost.local.variables import named_in
from agenthost.sandbox.inside_commands import InsideCommands
from agenthost.sandbox.mounts import Mounts
from agenthost.sandbox.network.hosts import is_metadata_service
from agenthost.sandbox.obstacles import Obstacle, obstacles_in
from agenthost.sandbox.site import Site
from agenthost.sandbox.toolchains import caches
from agenthost.sandbox.view import OUR_MOUNTS, TRUSTED, View
from agenthost.threads import in_thread
from libacp import acpexec, background_tasks
from libacp.toolkit import temporary_folder

if TYPE_CHECKING:
    from agenthost.sandbox.egress import Egress, Network

_MOST_DESCRIPTORS = 250
_HELPER = {
    OUR_MOUNTS / "inside.py": Path(__file__).with_name("inside.py"),
    OUR_MOUNTS / "acpexec": Path(acpexec.__file__).parent,
}

log = logging.getLogger("agenthost")


@dataclass(frozen=True)
class Program:
    """A sandbox's main program, which has the sandbox's stdin, stdout and stderr."""

    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str] = field(repr=False)


class Sandbox:
    """A running sandbox. Create one with `open_sandbox`, and start commands with `Terminals`."""

    process: acpexec.AgentProcess
    root: int
    """A descriptor of the sandbox's `/`, through which we can open files as they are inside."""
    commands: InsideCommands

    def __init__(
        self, site: Site, mounts: Mounts, network: "Network | None", trusted: Path
    ) -> None:
        self._site, self.mounts = site, mounts
        self.keys = network.keys if network else ()
        """The API keys that stay outside."""
        self.on_blocked: Callable[[str], None] = _warn_of_blocked
        """Called with each `HOST:PORT` that the closed network blocks."""
        self._egress: Egress | None = None
        if network:
            from agenthost.sandbox import egress

            self._egress = egress.Egress(network, lambda host: self.on_blocked(host), trusted)

    def inside(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return `env` as a process inside needs it: with our /tmp, usable caches and the proxy."""
        added = self.mounts.env
        # A blank home folder is a layer, in which what a set-up downloads is kept for the checks.
        home = env.get("HOME", "")
        spare = home if home and self.mounts.may_write(Path(home)) else added["TMPDIR"]
        for name, cache in caches(env).items():
            if not self.mounts.may_write(cache):
                added[name] = f"{spare}/.caches/{name}"
        return {**env, **added, **(self._egress.variables_for(env) if self._egress else {})}

    def obstacles_in(self, output: str) -> tuple[Obstacle, ...]:
        """Return what the output of a failure inside suggests that this sandbox kept closed."""
        return obstacles_in(output, self._site, self.mounts.withholds)

    def forget_blocked(self) -> None:
        """Make `on_blocked` report again the hosts that it has reported before."""
        if self._egress:
            self._egress.proxy.forget_blocked()

    async def _start(self, program: Program, stack: AsyncExitStack) -> None:
        """Run `inside.py` under bubblewrap, and receive its root folder and listening sockets."""
        # Entered before the task group, so that the sockets close only after their tasks end.
        descriptors = stack.enter_context(ExitStack())
        tasks = await stack.enter_async_context(background_tasks())
        ours, theirs = socket.socketpair()
        with theirs:
            helper = await stack.enter_async_context(await UNIXSocketStream.from_socket(ours))
            python = [os.path.realpath(sys.executable), "-I", "-S", str(OUR_MOUNTS / "inside.py")]
            addresses = self._egress.addresses if self._egress else ""
            argv = [*python, str(theirs.fileno()), addresses, *program.argv]
            line, env = self.mounts.wrap(argv, program.cwd), self.inside(program.env)
            spawning = acpexec.spawn(line, env=env, pass_fds=[theirs.fileno()])
            self.process = await stack.enter_async_context(spawning)
        try:
            _, (self.root, *listeners) = await helper.receive_fds(1, _MOST_DESCRIPTORS)
        except (anyio.EndOfStream, anyio.BrokenResourceError):
            with suppress(acpexec.ProcessGone):
                await self.process.receive()
            raise SandboxError(f"the sandbox did not start: {self.process.stderr_tail}") from None
        descriptors.callback(os.close, self.root)
        self.commands = InsideCommands(helper)
        for descriptor in listeners:
            assert self._egress is not None
            self._egress.serve(descriptors.enter_context(socket.socket(fileno=descriptor)), tasks)


@asynccontextmanager
async def open_sandbox(
    site: Site, view: View, network: "Network | None" = None, program: Program | None = None
) -> AsyncIterator[Sandbox]:
    """Start a sandbox with a `view` of the site, and end every process in it when the block ends.

    With no `network`, the sandbox shares ours. With no `program`, it only waits for commands.
    """
    # Our Python may need this variable to find its own libraries.
    idle = Program([], Path("/"), named_in(os.environ, ["LD_LIBRARY_PATH"]))
    async with AsyncExitStack() as stack:
        scratch, view = stack.enter_context(temporary_folder()), view | View(extras=_HELPER)
        trusted = scratch / "trusted"
        if network and network.narrow_hosts:
            view |= View(extras={TRUSTED: trusted})
        mounts = await in_thread(partial(Mounts, view, scratch, offline=network is not None))
        sandbox = Sandbox(site, mounts, network, trusted)
        await sandbox._start(program or idle, stack)
        yield sandbox


def _warn_of_blocked(host: str) -> None:
    hint = () if is_metadata_service(host) else ("allow_host", host)
    log.warning("a connection to %s was blocked", host, extra={"hint": hint})
