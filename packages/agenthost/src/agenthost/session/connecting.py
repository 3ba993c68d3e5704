"""The one path from a launch to an initialized agent, and back to no process at all."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace

import libacp
from agenthost.launch.launch import Launch
from agenthost.launch.running import RunningAgent, start_agent
from agenthost.session.caller import Caller
from agenthost.session.connection import Connection
from agenthost.session.router import Router, current_router
from agenthost.version import VERSION
from libacp import schema as s
from libacp.toolkit import held_open

OnStart = Callable[[RunningAgent], None]
"""Is given the agent as soon as it runs, which is before there is a connection."""


@asynccontextmanager
async def open_connection(
    launch: Launch, router: Router, tap: libacp.Tap | None, on_start: OnStart | None
) -> AsyncIterator[Connection]:
    """Start the agent, and initialize it.

    The connection has a task of its own. So it can be closed from any task, and a caller who is
    cancelled can still cancel its turn and hear the agent's last words.
    """
    async with held_open(_connected(launch, router, tap, on_start)) as conn:
        yield conn
        await conn.close()


@asynccontextmanager
async def _connected(
    launch: Launch, router: Router, tap: libacp.Tap | None, on_start: OnStart | None
) -> AsyncIterator[Connection]:
    current_router.set(router)
    host = s.Implementation(name="contenox", version=VERSION)
    # If the agent's name shows that it needed another profile, it is started once more.
    for last_try in (False, True):
        async with (
            start_agent(launch) as running,
            libacp.background_tasks() as tasks,
            libacp.connect(running.stream, router, limits=launch.limits, tap=tap) as remote,
        ):
            if on_start:
                on_start(running)
            caller = Caller(remote, running)
            offered = launch.offered(router.capabilities, local_calls=router.local_calls)
            info = (await caller.call("initialize", remote.initialize(offered, host))).agent_info
            launch = launch.confirmed(info.name if info else None, info.version if info else "")
            if last_try or launch.starts_like(running.launch):
                caller.agent = replace(running, launch=launch)
                try:
                    yield Connection(caller, router, tasks)
                finally:
                    caller.closed = True
                return
