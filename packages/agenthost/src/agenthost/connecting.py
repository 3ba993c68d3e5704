"""The one path from a declaration to an initialized agent, and back to no process at all."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import anyio

import libacp
from agenthost.connection import Connection
from agenthost.harness.harness import Harness
from agenthost.launch import Launcher
from agenthost.launch.command import AgentLike
from agenthost.launch.launcher import PathLike
from agenthost.session.link import Link
from agenthost.session.router import Router, current_router
from agenthost.version import VERSION
from libacp import schema as s


@asynccontextmanager
async def connect(
    agent: AgentLike,
    harness: libacp.Client | None = None,
    *,
    folders: Sequence[PathLike] = (),
    mode: str | None = None,
    sandbox: bool = False,
    sandbox_write: Sequence[PathLike] = (),
    limits: libacp.Limits | None = None,
    tap: libacp.Tap | None = None,
) -> AsyncIterator[Connection]:
    """Start a declared agent, or a command, and initialize it. Nothing of it outlives the block.

    `harness` answers the agent: any `libacp.Client`, by default a `Harness` with the default
    policy. `folders` are the only ones that sessions may use; in a sandbox they default to the
    current one. `mode` is set on each session, in place of the one that makes the agent ask.
    """
    harness = harness or Harness()
    real = harness if isinstance(harness, Harness) else None
    launcher = Launcher(
        agent,
        real.policy if real else None,
        can_ask=real is None or real.can_ask,
        mode_chosen=mode is not None,
        folders=folders,
        sandbox=sandbox,
        sandbox_write=sandbox_write,
    )
    keeper = _Keeper(launcher, harness, mode, limits, tap)
    async with libacp.background_tasks() as tasks:
        tasks.start_soon(keeper.keep)
        try:
            await keeper.ready.wait()
            yield keeper.conn
            await keeper.conn.close()
        finally:
            keeper.lifetime.cancel()


class _Keeper:
    """Holds a connection open in a shielded task.

    A cancelled caller can thus still cancel its turn, and hear the agent's last words.
    """

    conn: Connection

    def __init__(
        self,
        launcher: Launcher,
        harness: libacp.Client,
        mode: str | None,
        limits: libacp.Limits | None,
        tap: libacp.Tap | None,
    ) -> None:
        self._launcher = launcher
        self._harness = harness
        self._mode = mode
        self._limits = limits
        self._tap = tap
        self.ready = anyio.Event()
        self.lifetime = anyio.CancelScope(shield=True)

    async def keep(self) -> None:
        with self.lifetime:
            await self._launch(last_try=False)
            await self._launch(last_try=True)

    async def _launch(self, *, last_try: bool) -> None:
        """Returns only if the agent turns out to need another profile than it was started with."""
        launcher = self._launcher
        # Only a `Harness` keeps its files and terminals inside the sandbox.
        would_escape = launcher.sandboxed and not isinstance(self._harness, Harness)
        machine = not (launcher.agent.config.url or would_escape)
        router = Router(self._harness, machine=machine)
        current_router.set(router)
        async with (
            launcher.open(self._limits) as stream,
            libacp.background_tasks() as tasks,
            libacp.connect(stream, router, limits=self._limits, tap=self._tap) as remote,
        ):
            link = Link(remote, launcher, tasks)
            capabilities = launcher.offered(self._harness.capabilities, machine=machine)
            host = s.Implementation(name="contenox", version=VERSION)
            info = (await link.call("initialize", remote.initialize(capabilities, host))).agent_info
            if launcher.confirm_profile(info.name if info else None) or last_try:
                self.conn = Connection(link, router, self._mode)
                self.ready.set()
                await anyio.sleep_forever()
