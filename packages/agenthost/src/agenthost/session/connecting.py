"""Starts an agent, initializes it, and ends its process when the connection is closed."""

from __future__ import annotations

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
"""Called as soon as the agent's process runs, before `initialize`."""


@asynccontextmanager
async def open_connection(
    launch: Launch, router: Router, tap: libacp.Tap | None, on_start: OnStart | None
) -> AsyncIterator[Connection]:
    """Start the agent, and initialize it.

    The connection lives in a task of its own. It can therefore be closed from any task, and a
    caller that is cancelled can still cancel its turn and receive the agent's final updates.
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
    # The profile was guessed before the start. If the name that the agent reports calls for another
    # one, with different arguments or variables, the agent is restarted once.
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
            answer = await caller.call("initialize", remote.initialize(offered, host))
            name, version = (i.name, i.version) if (i := answer.agent_info) else (None, "")
            launch = launch.confirmed(name, version, answer.meta)
            if last_try or launch.starts_like(running.launch):
                caller.agent = replace(running, launch=launch)
                try:
                    yield Connection(caller, router, tasks)
                finally:
                    caller.closed = True
                return
