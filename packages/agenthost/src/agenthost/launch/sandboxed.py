"""Starts an agent in its sandbox."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from agenthost.launch.delegation import DELEGATES_VARIABLE, find_delegates, hand_over
from agenthost.launch.launch import Launch
from agenthost.launch.logins import Logins
from agenthost.launch.needs import Needs
from agenthost.launch.prefetch import prefetch
from agenthost.launch.unasked import confined
from agenthost.launch.write_back import WriteBack, warn_of_thrown_away
from agenthost.profiles.profile import profile_for
from agenthost.sandbox.sandbox import Program, Sandbox, open_sandbox
from agenthost.sandbox.view import OUR_MOUNTS, View
from agenthost.threads import in_thread
from libacp import background_tasks
from libacp.toolkit import require_startable, temporary_folder

_DELEGATES_FILE = OUR_MOUNTS / "delegates.json"


@asynccontextmanager
async def start_sandboxed(launch: Launch, env: Mapping[str, str]) -> AsyncIterator[Sandbox]:
    """Start the agent with `env`, as the main program of a sandbox shared with any delegates."""
    cwd = launch.start_folder or Path()
    require_startable(launch.command, cwd)
    delegates = await find_delegates(launch)
    agents = [launch, *(replace(launch, agent=a, profile=profile_for(a)) for a in delegates)]
    if any(delegate.unasked_kinds for delegate in agents[1:]):
        site = confined(launch.site, launch.policy, launch.protected)
        launch, *_ = agents = [replace(each, site=site) for each in agents]
    needs = await in_thread(partial(Needs, agents))
    known = {name: value for each in agents[1:] for name, value in _users_variables(each)}
    env = {**known, **env, **needs.env}
    view = await in_thread(partial(launch.site.view_for, launch.env, needs.view))
    async with AsyncExitStack() as stack:
        if launch.site.hosts is not None:
            fetched = await prefetch(agents, needs, stack, beside=view.layers)
            view = replace(view, earlier=[*view.earlier, *fetched])
        if delegates or needs.runs_a_chain:
            file = hand_over(delegates, stack.enter_context(temporary_folder()))
            view |= View(extras={_DELEGATES_FILE: file})
            env[DELEGATES_VARIABLE] = str(_DELEGATES_FILE)
        network, logins = needs.network(env), None
        if view.layers:
            stack.callback(WriteBack(agents, view.layers).save)
            (logins := Logins(agents, view)).start()
            stack.callback(logins.close)
            network = network and replace(network, before_connecting=logins.before_connecting)
        opening = open_sandbox(launch.site, view, network, Program(launch.command, cwd, env))
        sandbox = await stack.enter_async_context(opening)
        if logins:
            tasks = await stack.enter_async_context(background_tasks())
            tasks.start_soon(logins.keep_in_step, sandbox)
        if view.layers and not launch.profile:
            stack.callback(warn_of_thrown_away, launch, sandbox.mounts.layers)
        yield sandbox


async def try_sandbox(launch: Launch) -> None:
    """Open and close the agent's sandbox without the agent, to raise any problem early."""
    require_startable(launch.command, launch.start_folder or Path())
    needs = Needs([launch])
    view = launch.site.view_for(launch.env, needs.view)
    async with open_sandbox(launch.site, view, needs.network(launch.env)):
        pass


def _users_variables(delegate: Launch) -> list[tuple[str, str]]:
    """Return the user's variables that a delegate needs. `hand_over` passes its declared ones."""
    declared = delegate.agent.config.env
    return [pair for pair in delegate.own_variables.items() if pair[0] not in declared]
